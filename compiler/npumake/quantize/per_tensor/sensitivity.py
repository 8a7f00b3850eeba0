"""Measures how much an error in each tensor disturbs the outputs, by backpropagation on a few calibration samples.

To first order, independent errors add noise in proportion to the squared gradient. A gradient that starts from random
signs at the outputs measures that for all outputs at once.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.parallel import ordered_map
from npumake.data.samples import Reader, naming
from npumake.data.sequences import FloatCalls
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.session import Session
from npumake.lowering.axes import channel_axes
from npumake.lowering.constraints import NpuLimits
from npumake.lowering.registry import lowering_rejections, moves_data
from npumake.lowering.source_ranges import source_ranges
from npumake.machine_code import MachineCode
from npumake.numerics import Array
from npumake.partition.decode import decode_nodes
from npumake.quantize.calibrate.archive import load_archive, save_archive
from npumake.quantize.calibrate.statistics import Gains, Sensitivity
from npumake.quantize.per_tensor.gradients import backward

VERSION = 1
SAMPLES = 8
_FEW_POSITIONS = 16


def measure_sensitivity(graph: Graph, settings: Settings, data: Data, hold_out: bool, threads: int) -> Sensitivity:
    if (ranges := source_ranges(graph)) and not ranges.shortfall:
        return {}  # The model keeps its own scales.
    decoding = graph.descendants(decode_nodes(graph))
    nodes = [node for node in graph.nodes if node not in decoding and not lowering_rejections(node, NpuLimits())]
    tensors = [*dict.fromkeys(tensor for node in nodes for tensor in (*node.operands, *node.outputs))]
    if not nodes:
        return {}
    parts = output_parts_of(graph, nodes)
    session = Session(graph.exposing([tensor for tensor in tensors if tensor in graph.producer]))
    reader, axes = Reader(graph, settings), channel_axes(graph)
    choice = reader.choose(data)
    samples = choice.at(choice.order[choice.held_out if hold_out else 0 :][:SAMPLES])
    calls = list(FloatCalls(graph, reader).spread_over(samples))

    def measure(number: int) -> dict[str, Array]:
        sample, call = calls[number]
        with naming(sample):
            values = {**call.tensors, **session.run(call.tensors)}
        with np.errstate(all="ignore"):
            gradients = _gradients(nodes, values, _probes(parts, values, number))
            return {tensor.name: _gains(values[tensor.name], each, axes[tensor]) for tensor, each in gradients}

    with threadpool_limits(1):  # BLAS on one thread gives the same bits whatever the count of cores.
        measured = list(ordered_map(measure, range(len(calls)), threads))
    return {name: Gains(*np.mean([each[name] for each in measured], axis=0)) for name in measured[0]}


def output_parts_of(graph: Graph, nodes: Sequence[Node]) -> list[Tensor]:
    """The tensors by which these nodes are judged: those that are, or are joined into, what they give the rest."""
    ends = (tensor for tensor in graph.boundary(nodes)[1] if tensor.is_float)
    return [*dict.fromkeys(part for end in ends for part in _parts(graph, end, set(nodes)))]


def _parts(graph: Graph, end: Tensor, nodes: set[Node]) -> Iterator[Tensor]:
    """The tensors that are joined into `end`, as boxes and scores are."""
    node = graph.producer.get(end)
    if node in nodes and node and moves_data(node) and sum(t.size for t in node.operands) <= end.size:
        for operand in node.operands:
            yield from _parts(graph, operand, nodes)
    else:
        yield end


def _probes(parts: Sequence[Tensor], values: Mapping[str, Array], seed: int) -> dict[Tensor, Array]:
    """Random signs, so sized that each part's noise counts as a share of its own power."""
    random, probes = np.random.default_rng(seed), {}
    for part in parts:
        power = np.square(_finite(values[part.name]), dtype=np.float64).sum() * len(parts)
        size = np.float32(min(power**-0.5, 1e12) if power else 0)
        probes[part] = np.where(random.integers(2, size=part.shape), size, -size)
    return probes


def _gradients(
    nodes: Sequence[Node], values: Mapping[str, Array], found: dict[Tensor, Array]
) -> Iterator[tuple[Tensor, Array]]:
    """Yield each tensor's gradient as soon as it is whole. `found` has those that the outputs start with."""
    for node in reversed(nodes):
        gradients = [_finite(found.pop(t)) if t in found else np.zeros(t.shape, np.float32) for t in node.outputs]
        yield from zip(node.outputs, gradients, strict=True)
        inputs = [tensor.array if tensor.is_constant else values[tensor.name] for tensor in node.inputs]
        results = backward(node, inputs, values[node.output.name], gradients)
        for tensor, gradient in zip(node.inputs, results, strict=False):
            if not tensor.is_constant:
                own = _unbroadcast(np.asarray(gradient, np.float32), tensor.shape)
                found[tensor] = found[tensor] + own if tensor in found else own
    yield from ((tensor, _finite(gradient)) for tensor, gradient in found.items())


def _unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    spread = tuple(axis for axis, size in enumerate(sizes) if size < gradient.shape[axis])
    return np.asarray(gradient.sum(spread) if spread else gradient).reshape(shape)


def _finite(array: Array) -> Array:
    return array if np.isfinite(array.sum()) else np.nan_to_num(array, nan=0, posinf=0, neginf=0)


def _gains(values: Array, gradient: Array, axis: int) -> Array:
    """One sample's `Gains`."""
    shape = gradient.shape or (1,)
    before, channels, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    x, g = (np.ascontiguousarray(each, np.float32) for each in (values, gradient))
    peaks, sums = np.zeros(channels, np.float32), np.zeros((4, channels), np.float32)
    _gain_sums(x.ctypes.data, g.ctypes.data, before, channels, after, peaks.ctypes.data, sums.ctypes.data)
    rounding = 12 * np.square(sums[2:]).mean(0) if before * after >= _FEW_POSITIONS else np.zeros_like(peaks)
    gains: Array = np.stack([sums[0], np.square(sums[1]), rounding])
    return np.nan_to_num(gains, posinf=1e30).astype(np.float64)


def _gain_sums_source() -> object:
    from npumake.quantize.per_tensor.gain_sums import gain_sums

    return gain_sums


_gain_sums = MachineCode("gains", 7, [Path(__file__).with_name("gain_sums.py")], _gain_sums_source)


def save_sensitivity(sensitivity: Sensitivity, path: Path) -> None:
    header = {"tensors": [[name, len(gains.alike)] for name, gains in sensitivity.items()]}
    save_archive(
        path,
        VERSION,
        header,
        {"gains": np.concatenate([np.empty((len(Gains._fields), 0)), *sensitivity.values()], axis=1)},
    )


def load_sensitivity(path: Path) -> Sensitivity:
    header, arrays = load_archive(path, VERSION, "sensitivity")
    parts = np.split(arrays["gains"], np.cumsum([count for _, count in header["tensors"]], dtype=int), axis=1)
    return {name: Gains(*part) for (name, _), part in zip(header["tensors"], parts, strict=False)}
