"""The table of NPU operators. Each file in `ops/` adds its own, and is found by itself."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from npumake.graph.interface import unspelled_reason
from npumake.graph.mblt import Reason
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering import ops
from npumake.lowering.constraints import EVERY_OPERATOR, MULTI_FUNCTION_UNIT, Constraint, NpuLimits
from npumake.lowering.context import Lowering
from npumake.lowering.cpu_macs import RECURRENT, recurrent_macs
from npumake.lowering.network.builder import Pending
from npumake.lowering.network.layers import Value
from npumake.numerics import Array

Lower = Callable[[Lowering, Node], Value | Pending | list[Value]]
Axes = Mapping[Tensor, int]
Pointwise = Callable[..., Array]
"""From a node and its inputs' values to its output's."""


def same_axis(node: Node, axes: Axes) -> int | None:
    """The channel axis of the largest operand, as broadcasting aligns it."""
    source = max(node.operands, key=lambda tensor: tensor.size)
    return axes[source] + len(node.output.shape) - len(source.shape) if source.shape else None


@dataclass(frozen=True)
class Operator:
    lower: Lower | None
    """None for an operator that is only ever read from a table."""
    constraints: Sequence[Constraint] = ()
    channel_axis: Callable[[Node, Axes], int | None] = same_axis
    """Which axis of the output gets a scale per channel. It bears on accuracy and speed, never on correctness."""
    reads_axis: int | None = None
    """The axis of its first input that it takes for the channel, if it has a view on that."""
    macs: Callable[[Node], int] = lambda _: 0
    pointwise: Pointwise | None = None
    moves_data: bool = False

    def runs_on(self, limits: NpuLimits) -> bool:
        return limits.multi_function_unit or MULTI_FUNCTION_UNIT not in self.constraints


@dataclass(frozen=True)
class RowNormalization:
    """gain * x / sqrt(mean(x²) + epsilon) over some axes, where x may first lose its mean."""

    axes: Sequence[int]
    is_centred: bool
    epsilon: float
    gain: float = 1.0


@dataclass(frozen=True)
class Fusion:
    """Nodes that are lowered as one. Only the last one's output is read elsewhere."""

    nodes: tuple[Node, ...]
    lower: Callable[[Lowering], Value | Pending]
    constraints: Sequence[Constraint] = ()
    """They are asked about the last node."""
    mask_preparation: Node | None = None
    optional: bool = False
    """Whether the nodes do nearly as well apart."""
    peak: float | None = None
    """How far from 0 the result can be whatever the operands, where the last node alone does not tell."""
    normalization: RowNormalization | None = None
    """What the nodes do to their one operand, if they spell a normalization."""

    @property
    def operands(self) -> set[Tensor]:
        return {t for node in self.nodes for t in node.operands} - {node.output for node in self.nodes}


_OPERATORS: dict[str, Operator] = {}
_FINDERS: list[Callable[[Graph], Iterable[Fusion]]] = []


def register_fusions(finder: Callable[[Graph], Iterable[Fusion]]) -> None:
    _FINDERS.append(finder)


def register(operator: Operator, *op_types: str) -> None:
    _OPERATORS.update(dict.fromkeys(op_types, operator))


@cache
def operators() -> Mapping[str, Operator]:
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return dict(sorted(_OPERATORS.items()))


def fusions(graph: Graph) -> list[Fusion]:
    operators()
    return [fusion for finder in sorted(_FINDERS, key=lambda each: each.__module__) for fusion in finder(graph)]


def lowering_rejections(node: Node, limits: NpuLimits) -> list[Reason]:
    """Every reason why `node` cannot be lowered to layers that stay within `limits`."""
    operator = operators().get(node.op)
    if operator is None:
        if fields := unspelled_reason(node):
            rule, actual, limit, remedy = fields
            return [Reason(rule, actual, limit, remedy)]
        remedy = "keep it at the model's start or end, or express it in the operators that `npumake ops` lists"
        return [Reason("operator", node.op, "an NPU operator", remedy)]
    constraints = (*EVERY_OPERATOR, *operator.constraints)
    reasons = [reason for each in constraints if each.basic and (reason := each.check(node, limits))]
    others = [each for each in (EVERY_OPERATOR if reasons else constraints) if not each.basic]
    return reasons + [reason for each in others if (reason := each.check(node, limits))]


def macs_of(node: Node) -> int:
    """The multiply-accumulates of an NPU operator or a recurrent layer with static shapes, and otherwise 0.

    This finds and weighs the layers. A figure that is reported comes from `work.workload`, which counts every node.
    """
    if not all(tensor.is_static for tensor in node.inputs + node.outputs):
        return 0
    if operator := operators().get(node.op):
        return operator.macs(node)
    return recurrent_macs(node) if node.op in RECURRENT else 0


def is_layer(node: Node) -> bool:
    """Whether it is a layer of the network. Box decoding has products too, but with tiny fixed matrices."""
    weights = [tensor for tensor in node.inputs if tensor.is_constant]
    return macs_of(node) > 0 and not (len(weights) == 1 and _is_hand_written(weights[0].array))


def _is_hand_written(weights: Array) -> bool:
    return weights.size <= 64 and bool((weights * 2 == (weights * 2).round()).all())


def moves_data(node: Node) -> bool:
    return node.op in operators() and operators()[node.op].moves_data
