"""From YOLO heads to boxes and scores, and from those to detections."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npumake.frontends.darknet.diou import add_diou_suppression
from npumake.frontends.darknet.network import DarknetNetwork, Size, Yolo
from npumake.frontends.darknet.to_onnx import NetworkWriter
from npumake.frontends.source.source import Nms


def add_decoding(writer: NetworkWriter, network: DarknetNetwork, heads: Sequence[ir.Value]) -> list[ir.Value]:
    """Gives "boxes" [batch, N, 4], as corners in the input's pixels, and "scores" [batch, N, classes]."""
    decoded = []
    for head, (layer, yolo) in zip(heads, network.heads, strict=True):
        writer.scope = f"decode_{layer.name}"
        decoded.append(_decoded(writer, head, yolo, layer.size, network.input.size))
    writer.scope = "decode"
    sides = zip(("boxes", "scores"), zip(*decoded, strict=True), strict=True)
    return [_output(name, writer.add("Concat", *parts, axis=1)) for name, parts in sides]


def _decoded(writer: NetworkWriter, head: ir.Value, yolo: Yolo, grid: Size, image: Size) -> tuple[ir.Value, ir.Value]:
    """Decode one head into a row for each anchor of each cell, as OpenCV orders them."""
    add, columns = writer.add, 5 + yolo.classes
    rows = add("Reshape", add("Transpose", head, perm=[0, 2, 3, 1]), [0, -1, columns])
    offsets, sizes, chances = (writer.slice(rows, 2, *span) for span in ((0, 2), (2, 4), (4, columns)))
    if yolo.new_coords:
        sizes = add("Mul", add("Mul", sizes, sizes), 4.0)
    else:
        offsets, sizes, chances = add("Sigmoid", offsets), add("Exp", sizes), add("Sigmoid", chances)
    cells = np.indices(grid[1:])[::-1].reshape(2, -1).T.repeat(len(yolo.anchors), axis=0)
    stride = np.array([image.width / grid.width, image.height / grid.height])
    centres = add("Add", add("Mul", offsets, yolo.scale_x_y * stride), (cells - (yolo.scale_x_y - 1) / 2) * stride)
    halves = add("Mul", sizes, np.tile(yolo.anchors, (grid.height * grid.width, 1)) / 2)
    boxes = add("Concat", add("Sub", centres, halves), add("Add", centres, halves), axis=2)
    return boxes, add("Mul", writer.slice(chances, 2, 0, 1), writer.slice(chances, 2, 1, 1 + yolo.classes))


def add_nms(writer: NetworkWriter, network: DarknetNetwork, boxes: ir.Value, scores: ir.Value, nms: Nms) -> ir.Value:
    """Suppresses within each class. Gives "detections": rows of x1, y1, x2, y2, score and class, the best first."""
    add, writer.scope = writer.add, "nms"
    by_class = add("Transpose", scores, perm=[0, 2, 1])
    limits = [nms.max_detections], [float(nms.iou_threshold)], [float(nms.score_threshold)]
    if network.diou_exponent is None:
        kept = add("NonMaxSuppression", boxes, by_class, *limits)  # Rows of image, class and box.
    else:
        kept = add_diou_suppression(writer, network, boxes, by_class, nms)
    kept_scores = add("GatherND", by_class, kept)
    rows = add(
        "Concat",
        add("GatherND", boxes, add("Gather", kept, [0, 2], axis=1)),
        add("Unsqueeze", kept_scores, [1]),
        add("Cast", writer.slice(kept, 1, 1, 2), to=ir.DataType.FLOAT),
        axis=1,
    )
    ranking = add("TopK", kept_scores, add("Min", add("Shape", kept_scores), limits[0])).producer()
    assert ranking is not None
    ranking.resize_outputs(2)
    ranking.outputs[1].name = "nms/order"
    return _output("detections", add("Gather", rows, ranking.outputs[1]))


def _output(name: str, value: ir.Value) -> ir.Value:
    value.name, value.dtype = name, ir.DataType.FLOAT
    return value
