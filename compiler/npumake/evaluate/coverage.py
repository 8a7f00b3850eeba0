"""Warns where evaluation samples lie in another range than the one that calibration saw."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from npumake.errors import warn
from npumake.graph.interface import LOWEST
from npumake.graph.model import Graph
from npumake.numerics import Array, integer_range

MOST_CLIPPED = 0.05
FEWEST_STEPS = 6
"""Of 256. A spread of 6 steps leaves about 15 dB."""


class QuantizedInput(Protocol):
    """An input of an NPU segment, with the quantization that its toolchain gave it."""

    @property
    def name(self) -> str: ...
    @property
    def bits(self) -> int: ...
    @property
    def scale(self) -> Array: ...
    @property
    def zero_point(self) -> Array: ...


def calibrated_ports(graph: Graph, ports: Sequence[QuantizedInput]) -> list[QuantizedInput]:
    """Drop the attention masks from `ports`, since their lower end is meant to clip."""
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
