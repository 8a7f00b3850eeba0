"""From a quantized graph to the operators of a TFLite file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from npumake.errors import NpumakeError
from npumake.graph.model import Node, Shape
from npumake.lowering.axes import channel_axes
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.device import DevicePort
from npumake.toolchains.tflite.context import Write, Writing
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.ops import (
    activations,
    arithmetic,
    convolution,
    matmul,
    movement,
    normalization,
    pooling,
    reductions,
    resize,
    softmax,
)
from npumake.toolchains.tflite.ports import file_shape, input_port, output_port
from npumake.toolchains.tflite.steps import TfliteStep, needed_steps
from npumake.toolchains.tflite.tensors import Stored, sizes

_FAMILIES = (
    activations,
    arithmetic,
    convolution,
    matmul,
    movement,
    normalization,
    pooling,
    reductions,
    resize,
    softmax,
)
WRITERS: dict[str, Write] = {op: write for family in _FAMILIES for op, write in family.WRITERS.items()}


@dataclass(frozen=True)
class TfliteModel:
    inputs: Mapping[Stored, DevicePort]
    outputs: Mapping[Stored, DevicePort]
    steps: list[TfliteStep]
    names: Mapping[Stored, str]
    """Of the inputs and of every step's result. No two are alike."""
    shapes: Mapping[str, Shape]
    """Of the inputs and outputs, as the model has them."""


def tflite_model(body: PerTensorGraph) -> TfliteModel:
    graph, writing = body.graph, Writing(body)
    inputs, outputs = {}, {}
    for tensor in graph.inputs:
        port = input_port(graph, tensor, grid := body.grids[tensor.name])
        stored = Stored(file_shape(tensor, port.permutation), grid)
        inputs[stored], writing.written[tensor] = port, Laid.of(stored, tensor.shape, port.permutation)

    sources: dict[Stored, str] = {}
    whole = normalization.spelled_normalizations(body)
    for node in graph.nodes:
        _write(writing, node, whole.get(node.name) or WRITERS.get(node.op))
        _claim(sources, [writing.written[tensor].stored for tensor in node.outputs], body.sources[node.name])

    axes = channel_axes(graph)
    for tensor in graph.outputs:
        port = output_port(tensor, writing.written[tensor], axes[tensor])
        stored = writing.written[tensor].arranged(tuple(port.permutation) if port.permutation else None)
        stored = stored.reshaped(file_shape(tensor, port.permutation))
        if stored in inputs or stored in outputs:  # A tensor has only one name.
            stored = stored.then("RESHAPE", sizes(stored.shape))
        outputs[stored] = port
        _claim(sources, [stored], body.sources[graph.producer[tensor].name])

    steps = needed_steps(sources, outputs)
    names = {stored: port.name for stored, port in (inputs | outputs).items()}
    taken = set(names.values())
    for number, step in enumerate(steps):
        name = f"{step.source}:{number}"
        while name in taken:
            name += "_"
        names.setdefault(step.result, name)
    return TfliteModel(inputs, outputs, steps, names, {t.name: t.shape for t in graph.inputs + graph.outputs})


def _write(writing: Writing, node: Node, write: Write | None) -> None:
    if write is None or writing.body.bits(node) is None:
        raise NpumakeError(
            f'node "{writing.body.sources[node.name]}": {node.op} cannot be written in TFLite\'s integer operators\n'
            "  end the body before it:  compile: {body: {outputs: [...]}}"
        )
    results = write(writing, node)
    for tensor, value in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
        writing.written[tensor] = value.mapped(partial(Stored.on, grid=writing.body.grids[tensor.name]))


def _claim(sources: dict[Stored, str], results: Iterable[Stored], source: str) -> None:
    """Put down to `source` the operators behind these results that have none yet, each after those that it reads."""
    pending = [result for result in results if result.op]
    while pending:
        inputs = [x for x in pending[-1].inputs if isinstance(x, Stored) and x.op and x not in sources]
        if inputs:
            pending += reversed(inputs)
        else:
            sources.setdefault(pending.pop(), source)
