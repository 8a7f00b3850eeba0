"""The TFLite front end. A quantized model becomes a QDQ graph, with the file's own scales and interface."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from npumake.errors import NpumakeError, listing, warn
from npumake.frontends.check import final_sigmoids
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.framework_errors import reported
from npumake.frontends.source.source import Source
from npumake.frontends.tf_onnx.ports import SourcePort, static_shapes
from npumake.frontends.tflite import idioms, prepare
from npumake.frontends.tflite.flatbuffer import Flatbuffer
from npumake.frontends.tflite.layerwise import check_layers, laid_out
from npumake.frontends.tflite.litert import DETECTIONS, LiteRT
from npumake.graph.model import Graph
from npumake.graph.passes.layout import MOVED
from npumake.numerics import Array


def convert(source: Source) -> Converted:
    model = Flatbuffer.read(source)
    prepare.name_tensors(model)
    prepare.mend_scales(model)
    idioms.adopt_transposed_convolutions(model)
    _check_supported(model, source)
    ports = {model.name(number): _port(model, number) for number in model.inputs}
    shapes = static_shapes(ports, source.inputs, source.label)
    for number in model.inputs:
        prepare.set_shape(model, number, shapes[model.name(number)])
    prepare.dequantize_weights(model)
    prepare.dequantize_embeddings(model)

    random = np.random.default_rng(0)
    feeds = {name: _made_up(port.dtype, shapes[name], random) for name, port in ports.items()}
    read = {*model.outputs, *(tensor for operator in model.operators for tensor in operator.inputs)}
    # LiteRT leaves out the results of a loop that nothing reads.
    computed = [model.name(tensor) for operator in model.operators for tensor in operator.outputs if tensor in read]
    with reported(f"{source}: LiteRT cannot run it", "check the inputs' shapes, or export or copy it again"):
        litert = LiteRT(model)
        values = feeds | litert.run(feeds, computed)
    prepare.settle(model, values)
    prepare.clear_states(model)
    idioms.join_dilated_convolutions(model)
    prepare.empty_unused(model)

    graph = _to_onnx(model, source)
    if any(node.op == "QuantizeLinear" for node in graph.nodes):
        check_layers(graph, values, str(source))
        return Converted(graph)
    # A saturated sigmoid hides what it reads.
    logits = [node.inputs[0].name for tensor in graph.outputs for node in final_sigmoids(graph, tensor)]
    names = [name for name in (*(t.name for t in graph.outputs), *logits) if name.removesuffix(MOVED) in values]

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = litert.run(feeds, (name.removesuffix(MOVED) for name in names))
        return {name: laid_out(name, results) for name in names}

    return Converted(graph, Reference("LiteRT", run))


def _check_supported(model: Flatbuffer, source: Source) -> None:
    problems, wide = [], []
    reads = Counter(tensor for operator in model.operators for tensor in operator.inputs)
    for operator in model.operators:
        kind, name = model.kind(operator), f'"{model.name(operator.outputs[0]) if operator.outputs else ""}"'
        states = [tensor for tensor in operator.inputs if tensor >= 0 and model.tensors[tensor].isVariable]
        if model.is_custom(operator) and kind != DETECTIONS:
            problems.append(f"{source}: node {name}: {kind} is not one of LiteRT's own operators")
        elif any(model.is_quantized(t) and model.type_name(t) == "int16" for t in operator.outputs):
            wide.append(name)
        elif states and _is_plain_lstm(model, operator) and all(reads[state] == 1 for state in states):
            warn(f"{source.label}: its LSTMs start every run from zero, as LiteRT's do after reset_all_variables()")
        elif states or kind == "VAR_HANDLE":
            problems.append(f"{source}: node {name}: {kind} keeps state between runs")
    if wide:
        problems.append(f"{source}: has 16-bit activations, as in {listing(wide, most=2)}")
    if problems:
        remedy = "convert it with TFLITE_BUILTINS or TFLITE_BUILTINS_INT8 alone, and any state as inputs and outputs"
        raise NpumakeError("\n".join(problems) + f"\n  {remedy}")


def _is_plain_lstm(model: Flatbuffer, operator: Any) -> bool:
    """Whether an LSTM is Keras's: in float, with four gates and biases, and no peepholes, projection or norms."""
    present = [place for place, tensor in enumerate(operator.inputs) if tensor >= 0]
    is_plain = model.kind(operator) == prepare.LSTM and present == [*range(9), *range(12, 16), 18, 19]
    return is_plain and not model.is_quantized(operator.inputs[0])


def _port(model: Flatbuffer, number: int) -> SourcePort:
    """Describe an input. TFLite stores an open size as 1, unless the file has a size to suggest."""
    tensor = model.tensors[number]
    stored = tensor.shape or []
    dims = [
        None if open_ < 0 and size <= 1 else size
        for size, open_ in zip(stored, tensor.shapeSignature or stored, strict=True)
    ]
    return SourcePort(np.dtype(model.type_name(number)), dims)


def _made_up(dtype: np.dtype[Any], shape: list[int], random: np.random.Generator) -> Array:
    """Make up an input. Wider integers may be indices, sizes or masks, and 1 suits all three."""
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return np.asarray(random.integers(0, 256, shape)).astype(dtype)
    return np.asarray(random.random(shape) if dtype.kind == "f" else np.ones(shape), dtype)


def _to_onnx(model: Flatbuffer, source: Source) -> Graph:
    from npumake.frontends.tf_onnx.conversion import to_onnx  # A bad file is refused without waiting for TensorFlow.

    inputs, outputs = ({name: name for name in map(model.name, numbers)} for numbers in (model.inputs, model.outputs))
    checked = [model.name(number) for number in range(len(model.tensors)) if model.is_quantized(number)]
    checked += [model.name(each.inputs[0]) for each in model.operators if model.kind(each) == "LOGISTIC"]
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(model.to_bytes())
        kept = {*checked, *(name + MOVED for name in checked)}
        return to_onnx(source, inputs, outputs, kept, tf_graph=None, tflite_path=str(path))
