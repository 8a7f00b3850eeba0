"""Finds what logarithms, roots and divisions need of the tensors that they read, from the values that calibration saw.

Near 0 these functions magnify any error, while the NPU's integers and its tables' points are evenly spaced. So the
wider the range of an argument, the more bits it needs, and past 16 bits, or past what a table can follow, it needs
floats. A sum or a product of positive numbers passes that need on to its operands.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from npumake.graph.mblt import Mblt, Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.network.layers import Function
from npumake.lowering.regions import TableRegion, table_regions
from npumake.lowering.registry import Fusion, fusions, moves_data
from npumake.numerics import LARGEST_LOGIT, LOGIT_STEP, TABLE_FRACTION_BITS, TABLE_POINTS, Array
from npumake.quantize.calibrate.derivable import floats_among
from npumake.quantize.calibrate.statistics import Observed, Statistics
from npumake.quantize.output_stage import table_for

MOST_ERROR = 0.02
"""The root mean square of the error that a function may add, as a share of its results."""
_STRICT, _LENIENT = 0.5, 3
"""A divisor's relative error passes to a whole sample's quotients. Elsewhere, those of values near 0 harm little."""
NARROW_BITS, WIDE_BITS = 7, 14
"""What 8 and 16 bits leave for the values that were seen, after headroom."""
_ACCURACY_BITS = 5
"""Of the bits that an argument needs, those for `MOST_ERROR`. The rest are for its range, which a square doubles."""
_ALGEBRAIC = {"Abs", "Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sqrt", "Sub"}
_PASSING_RANGE = _ALGEBRAIC | {"AveragePool", "Conv", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "MatMul", "MaxPool"}
"""With the reductions and what only moves data: where a result is small because the operands are."""


@dataclass
class Needs:
    in_float: dict[str, Reason] = field(default_factory=dict)
    """The functions that the NPU cannot compute well, by node."""
    feeding_floats: dict[str, Reason] = field(default_factory=dict)
    """The nodes before those, whose results 16 bits cannot hold."""
    before_floats: dict[str, Reason] = field(default_factory=dict)
    """All that leads to such a result, where it has both signs, and so takes its small values from large ones."""
    wide_tensors: set[str] = field(default_factory=set)
    wide_weights: set[str] = field(default_factory=set)
    """By node."""
    sensitivity: dict[str, float] = field(default_factory=dict)
    """By tensor: how many times its noise counts, since its small values matter as much as its large ones."""


@dataclass(frozen=True)
class _Singularity:
    nodes: tuple[Node, ...]
    argument: Tensor
    function: Function
    leniency: float
    """How many times `MOST_ERROR` its results may be off by, each against its own size."""

    def error(self, values: Array, shares: Array, approximate: Array) -> float:
        """The relative error of `approximate` as the function's results for `values`, which occur in these `shares`."""
        with np.errstate(all="ignore"):
            exact = self.function(values)
            counted = np.isfinite(exact) * shares
            exact, approximate = np.nan_to_num([exact, approximate], posinf=0, neginf=0)
            squares = np.square(approximate - exact)
            overall = squares @ counted / (np.square(exact) @ counted + 1e-300)
            each = np.where(exact == 0, 0, np.minimum(squares / exact**2, 1)) @ counted
        return float(np.sqrt(max(overall, each / self.leniency**2)))


def needs_of(mblt: Mblt, statistics: Statistics) -> Needs:
    """Finds what the graph's singular functions need. An already quantized model has no statistics, and no needs."""
    needs, graph = Needs(), mblt.graph
    order = {node: place for place, node in enumerate(graph.nodes)}
    for singularity in sorted(_singularities(graph), key=lambda each: -order[each.nodes[-1]]):
        if singularity.leniency == _LENIENT and singularity.nodes[-1].output.name in needs.wide_tensors:
            singularity = replace(singularity, leniency=_STRICT)
        seen = statistics.tensors.get(singularity.argument.name)
        if seen is None or not len(seen.bins):
            continue
        values, shares = seen.distribution()
        bits = _bits_needed(singularity, values, shares)
        table_error = singularity.error(values, shares, _tabled(singularity.function, seen, values))
        span = f'"{singularity.argument.name}" ranges from {_least(values):.3g} to {np.abs(values).max():.3g} in size'
        span += " on both sides of 0" if values.min() < 0 < values.max() else ""
        if bits > WIDE_BITS or table_error > MOST_ERROR:
            cause = "16 bits would be too few" if bits > WIDE_BITS else f"a table would be {table_error:.0%} off"
            remedy = "to run it on the NPU, keep that tensor further from 0, as by adding a larger constant"
            reason = _wide_range(f"{span}, and {cause}", f"{MOST_ERROR:.0%} of error", remedy)
            needs.in_float |= {node.name: reason for node in singularity.nodes}
        last = singularity.nodes[-1]
        remedy = f'see "{last.name}" ({last.op}), which magnifies the error of small values'
        parts = _parts_of_magnitude(graph, singularity) if singularity.leniency == _LENIENT else []
        why = _wide_range(span, "16 bits", remedy)
        _pass_back(graph, statistics, singularity.argument, bits, needs, why, parts)
    for fusion in (each for each in fusions(graph) if any(node.op.startswith("ReduceSum") for node in each.nodes)):
        _weigh_short_vectors(fusion, statistics, needs)
    if statistics.samples:
        _find_huge_logits(graph, statistics, needs)
    return needs


def _find_huge_logits(graph: Graph, statistics: Statistics, needs: Needs) -> None:
    """Keeps in float each softmax whose logits are so large that the differences between them would be lost."""
    masked = {fusion.nodes[-1]: fusion.nodes for fusion in fusions(graph)}
    for softmax in (node for node in floats_among(graph.nodes) if node.op == "Softmax"):
        nodes = masked.get(softmax, (softmax,))
        logits, limit = nodes[0].inputs[0], LARGEST_LOGIT * LOGIT_STEP
        if (seen := statistics.tensors.get(logits.name)) and (peak := abs(float(seen.highs.max()))) > limit:
            remedy = "to run it on the NPU, take away what the logits of a row have in common"
            reason = _wide_range(f'its logits "{logits.name}" reach {peak:.0f}', f"{limit:.0f}", remedy)
            needs.in_float |= {node.name: reason for node in nodes}
            needs.feeding_floats |= {node.name: reason for node in graph.parents(nodes[0])}


def _weigh_short_vectors(unit_length: Fusion, statistics: Statistics, needs: Needs) -> None:
    """Raises the sensitivity of vectors that are scaled to one length, which magnifies short ones' noise."""
    total = next(node.output for node in unit_length.nodes if node.op.startswith("ReduceSum"))
    if (seen := statistics.tensors.get(total.name)) and len(seen.bins):
        squares, shares = seen.distribution()
        times = (squares @ shares) * (np.divide(1, squares, np.zeros_like(squares), where=squares > 0) @ shares)
        needs.sensitivity |= {tensor.name: float(times) for tensor in unit_length.operands if times > 2}


def _singularities(graph: Graph) -> Iterator[_Singularity]:
    """The graph's singular functions, but for those in a normalization, which the NPU computes over any range."""
    fused = {node for fusion in fusions(graph) for node in fusion.nodes}
    nodes = [node for node in graph.nodes if node not in fused and node.operands]
    if not any(map(_is_singular, nodes)):
        return
    regions: list[TableRegion] = table_regions(graph, floats_among(nodes), set(graph.outputs))
    for region in regions:
        if any(map(_is_singular, region.nodes)):
            is_algebraic = all(node.op in _ALGEBRAIC for node in region.nodes)
            yield _Singularity(region.nodes, region.argument, region, _LENIENT if is_algebraic else np.inf)
    tabled = {node for region in regions for node in region.nodes}
    for node in floats_among(nodes):
        if node.op == "Div" and _is_singular(node) and node not in tabled:
            yield _Singularity((node,), node.inputs[1], lambda x: 1 / x, _STRICT)


def _is_singular(node: Node) -> bool:
    if node.op == "Pow":
        return node.inputs[1].is_constant and bool((node.inputs[1].array < 1).any())
    return node.op in ("Log", "Reciprocal", "Sqrt") or (node.op == "Div" and not node.inputs[1].is_constant)


def _least(values: Array) -> float:
    return float(np.abs(values[values != 0]).min(initial=np.inf)) if values.any() else 0.0


def _bits_needed(singularity: _Singularity, values: Array, shares: Array) -> int:
    """The fewest bits to which the argument can be rounded while the function's error stays small."""
    peak = np.abs(values).max()
    for bits in range(_ACCURACY_BITS, 4 * WIDE_BITS):
        step = peak / 2**bits
        with np.errstate(all="ignore"):
            rounded = singularity.function(np.rint(values / step) * step if peak else values)
        if singularity.error(values, shares, np.nan_to_num(rounded, nan=0, posinf=0, neginf=0)) <= MOST_ERROR:
            return bits
    return 4 * WIDE_BITS


def _tabled(function: Function, seen: Observed, values: Array) -> Array:
    """What the NPU's table for this function gives."""
    table = table_for(function, (float(seen.lows.min()), float(seen.highs.max())), (-np.inf, np.inf))
    positions, end = (values - table.centre) / table.position_step, 1 << 15
    points = np.interp(positions, np.linspace(-end, end, TABLE_POINTS), table.points)
    results = table.value_centre + points * table.value_step * (1 << TABLE_FRACTION_BITS)
    return np.asarray(results + table.onward_step * np.maximum(positions - end, 0))


def _parts_of_magnitude(graph: Graph, singularity: _Singularity) -> list[Tensor]:
    """If this is the root of a sum of squares: the tensors that are squared, and those that they are moved from."""
    if [node.op for node in singularity.nodes] != ["Sqrt"]:
        return []
    terms, parts = [singularity.argument], list[Tensor]()
    for term in terms:
        if (node := graph.producer.get(term)) and _squares(node):
            parts.append(node.inputs[0])
        elif node and node.op in ("Add", "ReduceSum"):
            terms += node.operands
        else:
            return []
    for part in parts:
        if (node := graph.producer.get(part)) and moves_data(node):
            parts += [each for each in node.operands if each not in parts]
    return parts


def _pass_back(
    graph: Graph, statistics: Statistics, argument: Tensor, bits: float, needs: Needs, why: Reason, parts: list[Tensor]
) -> None:
    """Passes the need for bits back through tensors of one sign. Where signs mix, one more layer is widened.

    A magnitude errs by no more than its `parts` do, so those need no more than the 16 bits that it is stored in.
    """
    waiting, done = [(argument, bits, False)], dict[Tensor, float]()
    while waiting:
        tensor, bits, was_moved = waiting.pop()
        bits = min(bits, WIDE_BITS) if tensor in parts else bits
        if bits <= max(NARROW_BITS, done.get(tensor, 0)) or tensor.dtype != np.float32:
            continue
        done[tensor], node = bits, graph.producer.get(tensor)
        needs.wide_tensors.add(tensor.name)
        if node is None:
            continue
        if tensor in parts and moves_data(node):
            waiting += [(operand, bits, False) for operand in node.operands]
            continue
        # A part of one sign may be cut from a mixture, as scores are from a detector's boxes and scores.
        is_mixture = was_moved and moves_data(node)
        is_signed = _is_signed(tensor, statistics) and not is_mixture
        if bits > WIDE_BITS and not is_signed:
            needs.feeding_floats.setdefault(node.name, why)
        if not is_signed and (node.op in _PASSING_RANGE or node.op.startswith("Reduce") or moves_data(node)):
            narrower = _ACCURACY_BITS + (bits - _ACCURACY_BITS) / 2 if _squares(node) else bits
            unsigned = (
                [each for each in node.operands if each.dtype == np.float32 and not _is_signed(each, statistics)]
                if is_mixture
                else []
            )
            waiting += [(operand, narrower, moves_data(node)) for operand in unsigned or node.operands]
        elif is_signed:
            needs.wide_weights.add(node.name)
            if bits > WIDE_BITS:
                needs.before_floats |= dict.fromkeys(sorted(each.name for each in graph.ancestors([node])), why)
            needs.wide_tensors.update(operand.name for operand in node.operands)
            times = 4.0 ** (min(bits, WIDE_BITS) - NARROW_BITS)
            needs.sensitivity[tensor.name] = max(needs.sensitivity.get(tensor.name, 1), times)


def _is_signed(tensor: Tensor, statistics: Statistics) -> bool:
    seen = statistics.tensors[tensor.name] if tensor.size else None
    return seen is None or bool(seen.lows.min() < 0 < seen.highs.max())


def _squares(node: Node) -> bool:
    if node.op == "Pow":
        return node.inputs[1].is_constant and bool((node.inputs[1].array >= 2).all())
    return node.op == "ReduceSumSquare" or (node.op == "Mul" and node.inputs[0] is node.inputs[1])


def _wide_range(actual: str, limit: str, remedy: str) -> Reason:
    return Reason("wide range", actual, limit, remedy, kind=ReasonKind.WIDE_RANGE)
