"""Folds a Pad with zeros into the padding of the convolution or pool that reads it."""

from typing import Any

from npumake.graph.model import Node
from npumake.lowering.encodings import fill_of
from npumake.lowering.windows import kernel_of
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.rewrites.movement import widths_by_axis


def fold_pads(body: PerTensorGraph) -> PerTensorGraph:
    editor = Editor(body)
    for pad in body.graph.nodes:
        if pad.op == "Pad" and _adds_zero_pixels(pad) and _same_grid(body, pad):
            for reader in body.graph.consumers[pad.output]:
                if (attributes := _absorbing(body, pad, reader)) is not None:
                    inputs = [pad.inputs[0].name, *reader.proto.input[1:]]
                    editor.rewrite(reader.output, reader.op, inputs, **attributes)
    return editor.finished()


def _adds_zero_pixels(pad: Node) -> bool:
    widths = widths_by_axis(pad)
    only_pixels = len(widths) > 2 and widths[:2] == [(0, 0)] * 2 and min(map(min, widths)) >= 0
    return only_pixels and pad.attributes.get("mode", "constant") == "constant" and fill_of(pad) == 0


def _same_grid(body: PerTensorGraph, pad: Node) -> bool:
    return body.grids.get(pad.output.name) in (None, body.grids.get(pad.inputs[0].name))


def _is_never_negative(body: PerTensorGraph, pad: Node) -> bool:
    grid, before = body.grids.get(pad.inputs[0].name), body.graph.producer.get(pad.inputs[0])
    return bool((grid and grid.ends[0] >= 0) or (before and before.op == "Relu"))


def _absorbing(body: PerTensorGraph, pad: Node, reader: Node) -> dict[str, Any] | None:
    """The attributes with which `reader` gives the same result without the Pad, if there are any."""
    if reader.op not in ("Conv", "AveragePool", "MaxPool") or reader.operands != (pad.output,):
        return None
    widths = widths_by_axis(pad)[2:]
    own = reader.attributes.get("pads") or [0] * 2 * len(widths)
    pads = [old + new for old, new in zip(own, [each[side] for side in (0, 1) for each in widths], strict=True)]
    attributes = reader.attributes | {"pads": pads}
    if reader.op == "Conv":
        return attributes
    # Runtimes refuse a window that lies wholly in a pool's padding, and drop a last one that starts there.
    too_wide = any(width >= size for width, size in zip(pads, [*kernel_of(reader)] * 2, strict=True))
    if too_wide or attributes.get("ceil_mode") or max(attributes.get("dilations") or [1]) > 1:
        return None
    if reader.op == "MaxPool":
        return attributes if _is_never_negative(body, pad) and len(reader.outputs) == 1 else None
    return attributes | {"count_include_pad": 1} if attributes.get("count_include_pad") or not any(own) else None
