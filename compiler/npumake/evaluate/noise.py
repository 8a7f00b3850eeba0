"""Signal to noise of each output, and of each slice of an output that is a concatenation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npumake.errors import NpumakeError, listing
from npumake.evaluate.result import OutputSqnr
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.session import Session
from npumake.lowering.encodings import port_encoding
from npumake.lowering.network.encoding import Encoding
from npumake.lowering.registry import moves_data
from npumake.numerics import Array, sqnr_db

SELECTING = ("ArgMax", "ArgMin", "Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique")
_FIRST_MARK = 1 << 22
"""Slices are marked with numbers that no padding or constant is likely to hold."""


@dataclass(frozen=True)
class Gauge:
    tensor: Tensor
    slices: list[str]
    which: Array | None
    """For each element, 1 more than the number of its slice, or 0 where it is in none."""
    encoding: Encoding | None = None
    """For integers that stand for real numbers. Their zero point is no signal."""

    def measure(self, expected: Array, actual: Array) -> Array:
        """Return sums of squares as [signal or noise, slice], leaving out where the float model is not finite."""
        if self.encoding:
            expected, actual = self.encoding.real(expected), self.encoding.real(actual)
        counted = np.isfinite(expected).reshape(-1)
        want, got = (np.where(counted, each.reshape(-1), 0).astype(np.float64) for each in (expected, actual))
        squares = np.square(np.nan_to_num([want, want - got], nan=1e30, posinf=1e30, neginf=1e30))
        if self.which is None:
            return np.asarray(squares.sum(1, keepdims=True))
        return np.array([np.bincount(self.which, each, len(self.slices) + 1) for each in squares])

    def summary(self, sums: Array) -> OutputSqnr:
        slices = {name: sqnr_db(*each) for name, each in zip(self.slices, sums.T[1:], strict=True) if each[0] > 0}
        return OutputSqnr(sqnr_db(*sums.sum(1)), slices)


def check_signal(energies: Mapping[str, float], not_finite: list[str]) -> None:
    """Refuses a float model that gives nothing to measure noise against, since any package would then seem perfect.

    `energies` are the outputs' sums of squares, and `not_finite` names those that never held a finite value.
    """
    if not_finite or not any(energies.values()):
        what = "NaN or infinity" if not_finite else "zeros"
        raise NpumakeError(
            f"the float model gives only {what} in {listing(not_finite or list(energies))}, on every sample, so the "
            "package cannot be checked\n  check that the model has its trained weights, and the samples' range"
        )


def gauges_for(mblt: Mblt) -> list[Gauge]:
    return [_gauge(mblt.graph, tensor) for tensor in measured_tensors(mblt)]


def measured_tensors(mblt: Mblt) -> list[Tensor]:
    """The tensors whose noise is measured.

    An output that is a selection, such as the boxes that NMS keeps, cannot be compared element by element.

    Where there is one, the last NPU segment's outputs are measured as well.
    """
    graph = mblt.graph
    selected = graph.descendants(node for node in graph.nodes if node.op in SELECTING)
    numbers = [t for t in graph.outputs if t.is_float or port_encoding(graph, t)]
    tensors = [t for t in numbers if t.size and graph.producer.get(t) not in selected]
    if len(tensors) < len(graph.outputs) or not mblt.cpu_offload:
        tensors += mblt.bodies[-1].outputs
    return [*dict.fromkeys(tensors)]


def _gauge(graph: Graph, tensor: Tensor) -> Gauge:
    """Finds the slices by passing marks through the nodes that only move data."""
    if not tensor.is_float:
        return Gauge(tensor, [], None, port_encoding(graph, tensor))
    moving: set[Node] = set()
    reached, leaves = [tensor], []
    for each in reached:
        node = graph.producer.get(each)
        if node is None or not moves_data(node) or not all(t.size and t.dtype == np.float32 for t in node.operands):
            leaves.append(each)
        elif node not in moving:
            moving.add(node)
            reached += node.operands
    leaves = list(dict.fromkeys(leaves))
    if len(leaves) < 2:
        return Gauge(tensor, [], None)
    session = Session(graph.extract([node for node in graph.nodes if node in moving], leaves, [tensor]))
    marks = {leaf.name: np.full(leaf.shape, _FIRST_MARK + n, np.float32) for n, leaf in enumerate(leaves, 1)}
    found = session.run(marks)[tensor.name].reshape(-1) - _FIRST_MARK
    return Gauge(tensor, list(marks), np.where((found > 0) & (found <= len(leaves)), found, 0).astype(np.intp))
