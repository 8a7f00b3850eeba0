"""Operators that tf2onnx lacks, or converts wrongly, though common models hold them."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from npumake.frontends.tf_onnx.rewrite import Rewrite, converts


def mark_batch_statistics(graph: Any, nodes: list[Any]) -> list[Any]:
    """Mark the batch norms that use their batch's statistics.

    Keras 2 writes LayerNormalization as a batch norm in training, which tf2onnx leaves in a form for the CPU.
    """
    for node in nodes:
        training = node.type.startswith("FusedBatchNorm") and node.get_attr_value("is_training", True)
        if training and not any(graph.find_output_consumers(statistic) for statistic in node.output[1:]):
            node.type, node.output = "BatchStatisticsNorm", node.output[:1]
    return nodes


@converts("BatchStatisticsNorm")
def _batch_statistics_norm(r: Rewrite) -> str:
    x, scale, offset = r.inputs[:3]
    shape, channel = r.shape(x), r.option("data_format", "NHWC").index("C")
    others = [axis for axis in range(len(shape)) if axis != channel]
    axes = [axis for axis in others if shape[axis] != 1] or others
    centred = r.make("Sub", x, r.make("ReduceMean", x, axes=axes))
    variance = r.make("ReduceMean", r.make("Mul", centred, centred), axes=axes)
    normal = r.make("Div", centred, r.make("Sqrt", r.make("Add", variance, r.option("epsilon", 1e-4))))
    return r.make("Add", r.make("Mul", normal, r.make("Unsqueeze", scale, others)), r.make("Unsqueeze", offset, others))


@converts("Erfc")
def _erfc(r: Rewrite) -> str:
    """Convert Erfc, with which Keras 3 writes GELU."""
    return r.make("Sub", 1.0, r.make("Erf", r.inputs[0]))


@converts("TFL_GELU")
def _gelu(r: Rewrite) -> str:
    x = r.inputs[0]
    if r.option("approximate"):
        cubic = r.make("Add", x, r.make("Mul", r.make("Pow", x, 3.0), 0.044715))
        gate = r.make("Tanh", r.make("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = r.make("Erf", r.make("Mul", x, math.sqrt(0.5)))
    return r.make("Mul", r.make("Mul", x, 0.5), r.make("Add", gate, 1.0))


converts("TFL_RELU_N1_TO_1")(lambda r: r.activated(r.inputs[0], "RELU_N1_TO_1"))
converts("TFL_RELU_0_TO_1")(lambda r: r.activated(r.inputs[0], "RELU_0_TO_1"))


@converts("TFL_SOFTMAX")
def _softmax(r: Rewrite) -> str:
    """Convert a softmax with beta applied first. tf2onnx applies it afterwards."""
    x, beta = r.inputs[0], r.option("beta", 1.0)
    return r.make("Softmax", x if beta == 1 else r.make("Mul", x, beta), axis=-1)


@converts("TFL_FULLY_CONNECTED")
def _fully_connected(r: Rewrite) -> str:
    """Convert TFLite's fully connected layer.

    tf2onnx drops the bias where it flattens the input, and imitates LiteRT's quantizing of float inputs.
    """
    x, weights, *bias = r.inputs
    if r.option("weights_format", "DEFAULT") != "DEFAULT":
        raise ValueError("the weights of a FULLY_CONNECTED are shuffled")
    if len(r.shape(x)) != 2 and r.option("keep_num_dims"):
        y = r.make("MatMul", x, r.make("Transpose", weights, perm=[1, 0]))
        y = r.make("Add", y, *bias) if bias else y
    else:
        width = r.shape(weights)[1]
        rows = x if r.shape(x)[1:] == [width] else r.make("Reshape", x, [-1, width])
        y = r.make("Gemm", rows, weights, *bias, transB=1)
    return r.activated(y, r.option("fused_activation_function", "NONE"))


@converts("TFL_UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(r: Rewrite) -> str:
    """Convert an LSTM by unrolling it, since ONNX's LSTM cannot clip its cell as TFLite's does."""
    x, *constants, hidden, cell = r.inputs
    weights, recurrent, bias = (r.make("Concat", *constants[start : start + 4], axis=0) for start in (0, 4, 8))
    time, limit, activation = 1 - r.option("time_major"), r.option("cell_clip"), r.option("fused_activation_function")
    driven = r.make("Add", r.make("MatMul", x, r.make("Transpose", weights, perm=[1, 0])), bias)
    results = []
    for step in range(r.shape(x)[time]):
        gates = r.make("Add", r.make("Gemm", hidden, recurrent, transB=1), r.make("Gather", driven, step, axis=time))
        admit, keep, new, show = r.make_several("Split", 4, gates, axis=1)
        added = r.make("Mul", r.make("Sigmoid", admit), r.activated(new, activation))
        cell = r.make("Add", r.make("Mul", r.make("Sigmoid", keep), cell), added)
        cell = r.make("Clip", cell, -limit, limit) if limit else cell
        hidden = r.make("Mul", r.make("Sigmoid", show), r.activated(cell, activation))
        results.append(r.make("Unsqueeze", hidden, [time]))
    return r.make("Concat", *results, axis=time)


@converts("TFL_TFLite_Detection_PostProcess")
def _detections(r: Rewrite) -> tuple[str, ...]:
    """Convert the tail of an SSD. tf2onnx suppresses within each class even if the model asks for it across them."""
    if r.option("max_classes_per_detection", 1) != 1 and not r.option("use_regular_nms", False):
        raise ValueError("a detection has several classes")
    codes, scores, anchors = r.inputs
    most, regular = r.option("max_detections"), r.option("use_regular_nms", False)

    def halves(x: str) -> list[str]:
        return [r.make("Slice", x, [start], [start + 2], [-1]) for start in (0, 2)]

    scales = [float(r.option(f"{each}_scale")) for each in "yxhw"]
    (shift, growth), (centre, size) = (
        halves(r.make("Div", r.make("Slice", codes, [0], [4], [-1]), scales)),
        halves(anchors),
    )
    centre = r.make("Add", r.make("Mul", shift, size), centre)
    reach = r.make("Mul", r.make("Exp", growth), r.make("Mul", size, 0.5))
    boxes = r.make("Concat", r.make("Sub", centre, reach), r.make("Add", centre, reach), axis=-1)

    scores = r.make("Slice", scores, [-r.option("num_classes")], [r.shape(scores)[-1]], [-1])  # Less the background.
    rivals = r.make("Transpose", scores if regular else r.make("ReduceMax", scores, axes=[-1]), perm=[0, 2, 1])
    # ONNX keeps the scores above its threshold, and LiteRT those that equal it too.
    least = float(np.nextafter(np.float32(r.option("nms_score_threshold")), np.float32("-inf")))
    each = r.option("detections_per_class", 100) if regular else most
    kept = r.make("NonMaxSuppression", boxes, rivals, [each], [float(r.option("nms_iou_threshold"))], [least])
    count = r.make("Min", r.make("Shape", kept, end=1), [most])
    best, order = r.make_several("TopK", 2, r.make("GatherND", rivals, kept), count)
    classes, rows = (r.make("Gather", r.make("Gather", kept, column, axis=1), order) for column in (1, 2))
    if not regular:
        classes = r.make("Gather", r.make("Squeeze", r.make("ArgMax", scores, axis=-1, keepdims=0), [0]), rows)

    def padded(x: str, *row: int) -> str:
        zeros = [0] * (1 + len(row))
        pads = r.make("Concat", zeros, r.make("Sub", [most], count), *([[0]] if row else []), axis=0)
        return r.make("Reshape", r.make("Pad", x, pads), [1, most, *row])

    found = r.make("Gather", r.make("Squeeze", boxes, [0]), rows)
    classes, number = (r.make("Cast", x, to=TensorProto.FLOAT) for x in (classes, count))
    return padded(found, 4), padded(classes), padded(best), r.make("Reshape", number, [1])
