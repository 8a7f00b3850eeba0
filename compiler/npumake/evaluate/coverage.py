"""Warns where evaluation samples lie in another range than the one that calibration saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.errors import warn
from npumake.graph.interface import LOWEST
from npumake.graph.model import Graph
from npumake.numerics import Array, integer_range
from npumake.package.contents import Package

MOST_CLIPPED = 0.05
FEWEST_STEPS = 6
"""Of 256. A spread of 6 steps leaves about 15 dB."""


@dataclass(frozen=True)
class QuantizedInput:
    """An input of an NPU segment, with the quantization that its toolchain gave it."""

    name: str
    bits: int
    scale: Array
    zero_point: Array


def calibrated_ports(graph: Graph, package: Package) -> list[QuantizedInput]:
    """The inputs of the package's NPU segments, less the attention masks, whose lower end is meant to clip."""
    ports = [QuantizedInput(p.name, p.bits, p.scale, p.zero_point) for each in package.binaries for p in each.inputs]
    ports += [
        QuantizedInput(name, grid.bits, np.array(grid.scale), np.array(grid.zero_point))
        for segment in package.entry_point.npu_segments
        for name, grid in segment.input_grids.items()
    ]
    masks = {
        node.output.name
        for node in graph.nodes
        if node.op == "Max" and node.inputs[-1].is_constant and (node.inputs[-1].array == LOWEST).all()
    }
    return [port for port in ports if port.name not in masks]


def coverage(ports: Sequence[QuantizedInput], tensors: Mapping[str, Array]) -> Array:
    """Return, for each port, the share of its values that clip and the share of its range that they span."""
    rows = []
    for port in ports:
        low, high = integer_range(port.bits)
        steps = np.nan_to_num(tensors[port.name] / port.scale.astype(np.float64))
        stored = steps + port.zero_point
        rows.append((np.mean((stored < low - 2) | (stored > high + 2)), np.abs(steps).max() / (high - low)))
    return np.reshape(rows, (-1, 2))


def warn_of_coverage(ports: Sequence[QuantizedInput], by_sample: Sequence[Array], calibrated: bool) -> None:
    clipped, spanned = np.mean(by_sample, axis=0)[:, 0], np.max(by_sample, axis=0)[:, 1]
    remedy = "the calibration samples seem to be in the wrong range: prepare both sets alike"
    if not calibrated:
        remedy = "the model came quantized for another range: check how the samples are prepared"
    for port, clips, spans in zip(ports, clipped, spanned, strict=True):
        if clips > MOST_CLIPPED:
            warn(f'{clips:.0%} of the evaluation values of "{port.name}" lie outside its calibrated range\n  {remedy}')
        elif 0 < spans < FEWEST_STEPS / 256 and port.bits == 8:
            warn(f'the evaluation values of "{port.name}" span only {spans:.1%} of its calibrated range\n  {remedy}')
