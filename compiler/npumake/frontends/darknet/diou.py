"""DIoU non-maximum suppression, which ONNX has no operator for, as a loop."""

import numpy as np
import onnx_ir as ir

from npumake.frontends.darknet.network import DarknetNetwork
from npumake.frontends.darknet.to_onnx import OPSET
from npumake.frontends.source.source import Nms
from npumake.frontends.writer import GraphWriter

_TINY = 1e-30
"""Keeps the ratios of empty boxes from being 0/0."""


def add_diou_suppression(
    writer: GraphWriter, network: DarknetNetwork, boxes: ir.Value, scores: ir.Value, nms: Nms
) -> ir.Value:
    """From boxes [1, N, 4] and scores [1, classes, N] to rows of image, class and box, like NonMaxSuppression."""
    add, size = writer.add, network.input.size
    candidates = add("Transpose", add("NonZero", add("Greater", scores, float(nms.score_threshold))))
    # Darknet measures distances in fractions of the image's sides.
    corners = add("GatherND", boxes, add("Gather", candidates, [0, 2], axis=1))
    corners = add("Div", corners, np.array([size.width, size.height] * 2, np.float32))
    classes, live = add("Gather", candidates, 1, axis=1), add("GatherND", scores, candidates)
    body = _keep_the_best(corners, classes, nms.iou_threshold, network.diou_exponent or 0)
    loop = add("Loop", nms.max_detections, add("Greater", add("Size", live), 0), live, body=body).producer()
    assert loop is not None
    loop.resize_outputs(2)
    loop.outputs[1].name = "nms/kept"
    return add("Gather", candidates, add("Reshape", loop.outputs[1], [-1]))


def _keep_the_best(corners: ir.Value, classes: ir.Value, threshold: float, exponent: float) -> ir.Graph:
    """One round: gives the best live candidate, and sets its score and those that it suppresses to -1."""
    live = ir.val("diou/live", ir.DataType.FLOAT, [None])
    counters = ir.val("diou/round", ir.DataType.INT64, []), ir.val("diou/go_on", ir.DataType.BOOL, [])
    writer = GraphWriter("diou", [*counters, live], OPSET)
    add, writer.scope = writer.add, "diou"

    def area(sides: ir.Value) -> ir.Value:
        return add("ReduceProd", add("Relu", sides), [1], keepdims=0)

    def squared_length(sides: ir.Value) -> ir.Value:
        return add("ReduceSumSquare", sides, [1], keepdims=0)

    best = add("ArgMax", live)
    low, high = writer.slice(corners, 1, 0, 2), writer.slice(corners, 1, 2, 4)
    best_low, best_high = add("Gather", low, best), add("Gather", high, best)
    shared = area(add("Sub", add("Min", high, best_high), add("Max", low, best_low)))
    union = add("Sub", add("Add", area(add("Sub", high, low)), area(add("Sub", best_high, best_low))), shared)
    distance = squared_length(add("Mul", add("Sub", add("Add", low, high), add("Add", best_low, best_high)), 0.5))
    diagonal = squared_length(add("Sub", add("Max", high, best_high), add("Min", low, best_low)))
    penalty = add("Pow", add("Div", distance, add("Max", diagonal, _TINY)), float(exponent))
    overlaps = add("Greater", add("Sub", add("Div", shared, add("Max", union, _TINY)), penalty), float(threshold))
    suppressed = add("And", overlaps, add("Equal", classes, add("Gather", classes, best)))
    left = add("ScatterElements", add("Where", suppressed, -1.0, live), best, [-1.0])
    go_on = add("Greater", add("ReduceMax", left, keepdims=0), -1.0)
    go_on.dtype, left.dtype, best.dtype = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT64
    go_on.shape, left.shape, best.shape = ir.Shape([]), ir.Shape([None]), ir.Shape([1])
    writer.graph.outputs.extend([go_on, left, best])
    return writer.graph
