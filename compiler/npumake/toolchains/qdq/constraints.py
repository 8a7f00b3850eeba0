"""The constraints that several of the toolchains for QDQ ONNX share."""

from collections.abc import Mapping, Sequence

from npumake.lowering.constraints import Constraint, at_most, requires
from npumake.lowering.registry import operators
from npumake.toolchains.qdq.spellings.movement import ANY_AXES, MOST_AXES

UNDILATED = at_most(
    "dilation",
    lambda node: max(node.attributes.get("dilations") or [1]),
    lambda _: 1,
    "slice the input into its phases, and pool each",
)
NOT_WRAPPED = requires(
    "mode",
    "constant, reflect or edge",
    lambda node: "wrap" if node.attributes.get("mode") == "wrap" else None,
    "write it as a Concat of slices",
)
STILL_IN_ONNX = requires(
    "coordinate_transformation_mode",
    "one that opset 13 still has",
    lambda node: (
        mode if (mode := node.attributes.get("coordinate_transformation_mode")) == "tf_half_pixel_for_nn" else None
    ),
    "export the model with opset 13 or later",
)
_FEW_AXES = at_most(
    "axes",
    lambda node: max(len(tensor.shape) for tensor in node.inputs + node.outputs),
    lambda _: MOST_AXES,
    "merge axes with a Reshape first",
)


def with_limited_axes(own: Mapping[str, Sequence[Constraint]]) -> dict[str, list[Constraint]]:
    """The table, with a limit on the axes of every operator that cannot be respelled with fewer."""
    return {op: [*own.get(op, ()), *(() if op in ANY_AXES else [_FEW_AXES])] for op in operators()}
