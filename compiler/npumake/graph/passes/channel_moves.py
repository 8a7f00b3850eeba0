"""What an operator on channels-last tensors must change to do the same work with their channels second."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of

Shape = tuple[int, ...]
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class ChannelMove:
    data: Sequence[int] = (0,)
    """The inputs whose channels move, as those of all the outputs do."""
    attributes: Mapping[str, int | list[int]] = field(default_factory=dict)
    arguments: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """New constants for other inputs."""
    op_type: str | None = None
    """Where another operator takes its place, without its attributes."""


def channels_second(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def channels_last(rank: int) -> tuple[int, ...]:
    return tuple(np.argsort(channels_second(rank)).tolist())


def reordered(sizes: Sequence[int]) -> list[int]:
    return [sizes[axis] for axis in channels_second(len(sizes))]


def shape_of(value: ir.Value | None) -> Shape:
    if value is None or value.shape is None or not value.shape.is_static():
        raise LookupError
    return value.shape.numpy()


def is_weight(value: ir.Value) -> bool:
    """Whether a value is a weight. A quantized one counts, though it is left unfolded to keep its scales."""
    while (node := value.producer()) and node.op_type in ("DequantizeLinear", "Transpose", *_RESHAPES):
        value = cast(ir.Value, node.inputs[0])
    return value.is_initializer()


def move_of(node: ir.Node, opset: int) -> ChannelMove | None:
    """Return how to run a node in the other layout, or None if it is tied to its own."""
    if node.domain or node.op_type not in _RULES or opset < 13:
        return None
    try:
        ranks = [len(shape_of(value)) for value in (node.inputs[0], *node.outputs)]
        return _RULES[node.op_type](node, ranks[0]) if max(ranks) > 2 else None
    except LookupError:
        return None


def _axis(axis: int, rank: int) -> int:
    return channels_last(rank)[axis]


def _argument(node: ir.Node, index: int) -> list[int]:
    array = constant_of(node.inputs[index])
    if array is None:
        raise LookupError
    return list(array.reshape(-1).tolist())


def _given(node: ir.Node, index: int) -> bool:
    return index < len(node.inputs) and node.inputs[index] is not None


def _broadcasting(node: ir.Node, _: int) -> ChannelMove | None:
    """Move a broadcasting operator. A single number suits any layout, and a weight can gain the missing axes."""
    rank = len(shape_of(node.outputs[0]))
    data = {index: value for index, value in enumerate(node.inputs) if value and np.prod(shape_of(value)) > 1}
    return (
        ChannelMove([*data])
        if all(len(shape_of(value)) == rank or is_weight(value) for value in data.values())
        else None
    )


def _on_axis(default: int) -> Callable[[ir.Node, int], ChannelMove]:
    def rule(node: ir.Node, rank: int) -> ChannelMove:
        data = range(len(node.inputs) if node.op_type == "Concat" else 1)
        return ChannelMove(data, {"axis": _axis(node.attributes.get_int("axis", default), rank)})

    return rule


def _quantize(node: ir.Node, _: int) -> ChannelMove | None:
    return ChannelMove() if np.prod(shape_of(node.inputs[1])) == 1 else None


def _gather(node: ir.Node, rank: int) -> ChannelMove | None:
    return _on_axis(0)(node, rank) if len(shape_of(node.inputs[1])) == 1 else None


def _pad(node: ir.Node, rank: int) -> ChannelMove | None:
    pads = _argument(node, 1)
    return None if _given(node, 3) else ChannelMove(arguments={1: reordered(pads[:rank]) + reordered(pads[rank:])})


def _slice(node: ir.Node, rank: int) -> ChannelMove:
    axes = _argument(node, 3) if _given(node, 3) else range(len(_argument(node, 1)))
    others = {index: _argument(node, index) for index in (1, 2, 4) if _given(node, index)}  # All have one type.
    return ChannelMove(arguments={**others, 3: [_axis(axis, rank) for axis in axes]})


def _reduce(node: ir.Node, rank: int) -> ChannelMove | None:
    axes = [axis % rank for axis in (_argument(node, 1) if _given(node, 1) else node.attributes["axes"].as_ints())]
    if not axes or (not node.attributes.get_int("keepdims", 1) and {0, rank - 1} & set(axes)):
        return None
    moved = sorted(_axis(axis, rank) for axis in axes)
    return ChannelMove(arguments={1: moved}) if _given(node, 1) else ChannelMove(attributes={"axes": moved})


def _reshape(node: ir.Node, _: int) -> ChannelMove | None:
    """Move a Reshape that regroups only the axes between the batch and the channel."""
    old, new = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    if min(len(old), len(new)) < 2 or (old[0], old[-1]) != (new[0], new[-1]):
        return None
    return ChannelMove(arguments={1: reordered(new)}, op_type="Reshape")


_POINTWISE = (
    *("Abs", "Atan", "Cast", "Ceil", "Celu", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid"),
    *("HardSwish", "Identity", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu"),
    *("Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Tanh", "ThresholdedRelu"),
)
_BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mul"),
    *("Or", "PRelu", "Pow", "Sub", "Sum", "Where"),
)
_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare")
_RULES: dict[str, Callable[[ir.Node, int], ChannelMove | None]] = {
    **dict.fromkeys(_POINTWISE, lambda *_: ChannelMove()),
    **dict.fromkeys(_BROADCASTING, _broadcasting),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantize),
    **dict.fromkeys(("LogSoftmax", "LpNormalization", "Softmax"), _on_axis(-1)),
    **dict.fromkeys(("Concat", "Split"), _on_axis(0)),
    "Gather": _gather,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": lambda node, _: ChannelMove(arguments={1: reordered(_argument(node, 1))}),
}
