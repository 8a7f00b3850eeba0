"""Undoes the blocked layout (NCHWc) that onnxruntime's optimizer gives a model for the processor that it ran on.

Such a tensor has the shape [batch, channels, height, width], and the order [batch, blocks, height, width, block].
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import freeze
from npumake.graph.passes.fused_operators import fused_layer
from npumake.graph.passes.relayout import before_moves, moved, original, spell_out_with_moves
from npumake.graph.passes.spelling import Make, Recipe, attributes_of, inputs_of, required, shape_of, weights_of
from npumake.graph.session import Session

_DOMAIN = "com.microsoft.nchwc"


def undo_blocked_layout(model: ir.Model) -> bool:
    """Rewrite onnxruntime's NCHWc operators with ONNX's own, and return whether anything changed."""
    return any(node.domain == _DOMAIN for node in model.graph) and spell_out_with_moves(model, _RECIPES)


@cache
def _block() -> int:
    """Return the channels in a block. A model does not record them, and runs only where they are the same."""
    x, y = (ir.val(name, ir.DataType.FLOAT, shape) for name, shape in (("x", [1, 4, 1, 1]), ("y", None)))
    node = ir.node("ReorderInput", [x], domain=_DOMAIN, outputs=[y])
    graph = ir.Graph([x], [y], nodes=[node], opset_imports={"": 18, _DOMAIN: 1}, name="block")
    session = Session(freeze(ir.Model(graph, ir_version=8)), optimize=False)
    return int(session.run({"x": np.zeros((1, 4, 1, 1), np.float32)})["y"].size)


def _to_blocks(make: Make, x: ir.Value) -> ir.Value:
    batch, _, *sizes = shape = shape_of(x)
    return make.reshape(make.transpose(make.reshape(x, batch, -1, _block(), *sizes), 0, 1, 3, 4, 2), *shape)


def _plain(make: Make, x: ir.Value | None) -> ir.Value:
    batch, _, *sizes = shape = shape_of(x)
    return original(x) or make.reshape(
        make.transpose(make.reshape(x, batch, -1, *sizes, _block()), 0, 1, 4, 2, 3), *shape
    )


def _reorder_input(make: Make, node: ir.Node, _: int) -> ir.Value:
    (x,) = required(node, 1)
    x = make.transpose(x, 0, 3, 1, 2) if node.attributes.get_int("channels_last") else x
    if missing := -shape_of(x)[1] % _block():
        x = make("Pad", x, pads=[0, 0, 0, 0, 0, missing, 0, 0])
    return moved(make, x, _to_blocks)


def _reorder_output(make: Make, node: ir.Node, _: int) -> ir.Value:
    x = make.take(_plain(make, node.inputs[0]), range(node.attributes.get_int("channels", 1)), 1)
    return make.transpose(x, 0, 2, 3, 1) if node.attributes.get_int("channels_last") else x


def _convolution(make: Make, node: ir.Node, _: int) -> ir.Value:
    """Filters are blocked by output, and by input too where they have a block of inputs. Fewer channels are plain."""
    x, w, bias, addend = inputs_of(node, 4)
    outputs, inputs, *kernel = shape = shape_of(w)
    blocks = weights_of(w).reshape(outputs // _block(), -1, *kernel, 1 if inputs < _block() else _block(), _block())
    filters = make.constant(blocks.transpose(0, 5, 1, 4, 2, 3).reshape(shape))
    x = x if shape_of(x)[1] < _block() else _plain(make, x)
    return moved(make, fused_layer(make, node, [x, filters, bias], addend and _plain(make, addend)), _to_blocks)


def _pool(make: Make, node: ir.Node, _: int) -> ir.Value:
    return moved(make, make(node.op_type, _plain(make, node.inputs[0]), **attributes_of(node)), _to_blocks)


def _upsample(make: Make, node: ir.Node, _: int) -> ir.Value:
    x, scales = _plain(make, node.inputs[0]), np.array(node.attributes.get_ints("scales"), np.float32)
    if make.opset < 11:
        y = make("Resize" if make.opset == 10 else "Upsample", x, scales, mode=node.attributes.get_string("mode"))
    else:
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        y = make(
            "Resize", x, np.zeros(0) if make.opset < 13 else None, scales, **options | attributes_of(node, "scales")
        )
    return moved(make, y, _to_blocks)


def _concat(make: Make, node: ir.Node, rank: int) -> ir.Value | None:
    return before_moves(make, node, rank) if node.attributes.get_int("axis") == 1 else None


_BLOCKED: dict[str, Recipe] = {
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"), _pool),
    "Conv": _convolution,
    "ReorderInput": _reorder_input,
    "ReorderOutput": _reorder_output,
    "Upsample": _upsample,
}
_RECIPES = {"Concat": _concat, **{f"{_DOMAIN}.{op}": recipe for op, recipe in _BLOCKED.items()}}
