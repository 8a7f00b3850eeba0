"""Makes the padding of convolutions and pools explicit."""

import onnx_ir as ir

from npumake.graph.passes.shapes import infer_shapes

_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")


def explicit_windows(model: ir.Model) -> None:
    """Resolves `auto_pad`, and `ceil_mode` where ONNX's shape inference and its runtimes disagree."""
    for node in model.graph.all_nodes():
        shapes = [value.shape for value in node.inputs[:2] if value is not None]
        if node.op_type not in _WINDOWED or node.domain or not all(s is not None and s.is_static() for s in shapes):
            continue
        sizes, *weights = (shape.numpy()[2:] for shape in shapes if shape is not None)
        kernel = node.attributes.get_ints("kernel_shape") or weights[0]
        dilations = node.attributes.get_ints("dilations") or [1] * len(sizes)
        strides = list(node.attributes.get_ints("strides") or [1] * len(sizes))
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=False)]
        if not len(sizes) == len(spans) == len(strides) or min(strides, default=0) < 1:
            continue  # The node is invalid, and running the model will say how.
        if node.op_type == "ConvTranspose":
            was_misjudged = defeats_onnxruntime(node)
            _resolve_transposed(node, sizes, spans, strides)
            if was_misjudged:
                infer_shapes(model)
            continue
        _resolve_auto_pad(node, sizes, spans, strides)
        if node.attributes.get_int("ceil_mode") and _drop_empty_windows(node, sizes, spans, strides):
            infer_shapes(model)


def defeats_onnxruntime(node: ir.Node) -> bool:
    """Whether onnxruntime refuses a node's `auto_pad`, pads wrongly, or infers another shape than it computes.

    That is so with dilation, and in a transposed convolution with `output_padding`.
    """
    same = (node.attributes.get_string("auto_pad") or "").startswith("SAME")
    is_dilated = max(node.attributes.get_ints("dilations") or [1]) > 1
    return same and (is_dilated or any(node.attributes.get_ints("output_padding") or ()))


def _set_pads(node: ir.Node, totals: list[int], odd_pixel_last: bool) -> None:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    node.attributes.add(ir.AttrInt64s("pads", small + large if odd_pixel_last else large + small))


def _take_auto_pad(node: ir.Node) -> str:
    mode = node.attributes.get_string("auto_pad") or "NOTSET"
    node.attributes.pop("auto_pad", None)
    return mode


def _resolve_auto_pad(node: ir.Node, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> None:
    mode = _take_auto_pad(node)
    if mode.startswith("SAME"):
        totals = [max((-(-n // s) - 1) * s + span - n, 0) for n, span, s in zip(sizes, spans, strides, strict=True)]
        _set_pads(node, totals, mode == "SAME_UPPER")
        node.attributes.pop("ceil_mode", None)
    elif mode == "VALID":
        node.attributes.pop("pads", None)


def _resolve_transposed(node: ir.Node, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> None:
    mode = _take_auto_pad(node)
    extra = node.attributes.get_ints("output_padding") or [0] * len(sizes)
    full = [(n - 1) * s + span + e for n, span, s, e in zip(sizes, spans, strides, extra, strict=True)]
    wanted = list(node.attributes.get_ints("output_shape") or ())[-len(sizes) :]
    if not wanted and mode.startswith("SAME"):
        wanted = [min(n * s, most) for n, s, most in zip(sizes, strides, full, strict=True)]
    if wanted:
        _set_pads(node, [max(f - w, 0) for f, w in zip(full, wanted, strict=True)], mode == "SAME_UPPER")
        longer = [e + max(w - f, 0) for e, f, w in zip(extra, full, wanted, strict=True)]
        node.attributes.add(ir.AttrInt64s("output_padding", longer))
        node.attributes.pop("output_shape", None)


def _drop_empty_windows(node: ir.Node, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> bool:
    """Drop a last window that starts past the input, as runtimes do. Inference before opset 22 counts it."""
    pads = list(node.attributes.get_ints("pads") or [0] * 2 * len(sizes))
    ends, dropped, overhangs = [], False, False
    for size, span, stride, before, after in zip(sizes, spans, strides, pads, pads[len(sizes) :], strict=False):
        last = -(-(size + before + after - span) // stride)
        if last * stride >= size + before:
            last, dropped = last - 1, True
        ends.append(max(last * stride + span - size - before, 0))
        overhangs |= ends[-1] > after
    if not dropped:
        return False
    if overhangs and node.attributes.get_int("count_include_pad"):
        ends = list(map(min, ends, pads[len(sizes) :]))  # An overhang must not count as padding.
    else:
        del node.attributes["ceil_mode"]
    node.attributes.add(ir.AttrInt64s("pads", pads[: len(sizes)] + ends))
    return True
