"""Convolutions that TFLite files spell in other ways, as the operators that LiteRT has for them."""

import struct
from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npumake.frontends.tflite.flatbuffer import Flatbuffer

MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"


def adopt_transposed_convolutions(model: Flatbuffer) -> None:
    """MediaPipe's custom operator dates from before TRANSPOSE_CONV took a bias."""
    for place, operator in enumerate(model.operators):
        if model.kind(operator) == MEDIAPIPE_TRANSPOSED:
            padding, across, down = struct.unpack_from("<3i", bytes(operator.customOptions))
            options = schema.TransposeConvOptionsT(
                schema.Padding.SAME if padding == 1 else schema.Padding.VALID, across, down
            )
            x, weights, bias = operator.inputs
            shape = model.add_integers(np.array(model.tensors[operator.outputs[0]].shape))
            model.operators[place] = model.new_operator(
                "TRANSPOSE_CONV", [shape, weights, x, bias], operator.outputs, options
            )


def join_dilated_convolutions(model: Flatbuffer) -> None:
    """TensorFlow dilates by moving pixels into the batch and back, and its converter does not always undo that."""
    maker = {tensor: operator for operator in model.operators for tensor in operator.outputs}
    reads = Counter([*model.outputs, *(tensor for operator in model.operators for tensor in operator.inputs)])
    for back in [operator for operator in model.operators if model.kind(operator) == "BATCH_TO_SPACE_ND"]:
        layer = maker.get(back.inputs[0])
        if layer is None or model.kind(layer) not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            continue
        spread, options = maker.get(layer.inputs[0]), layer.builtinOptions
        if (
            spread is None
            or model.kind(spread) != "SPACE_TO_BATCH_ND"
            or reads[layer.inputs[0]] + reads[back.inputs[0]] > 2
        ):
            continue
        if not all(map(model.is_constant, (*spread.inputs[1:], *back.inputs[1:]))):
            continue
        (block, pads), (same_block, crops) = (map(model.integers, each.inputs[1:]) for each in (spread, back))
        steps = {options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor}
        if (
            steps != {1}
            or options.padding != schema.Padding.VALID
            or (block != same_block).any()
            or (pads < crops).any()
        ):
            continue
        pads = np.pad((pads - crops).reshape(2, 2), ((1, 1), (0, 0)))
        x = spread.inputs[0]
        padded = model.add_tensor((model.tensors[x].shape + pads.sum(1)).tolist(), like=x)
        model.operators[model.operators.index(spread)] = model.new_operator(
            "PAD", [x, model.add_integers(pads)], [padded]
        )
        options.dilationHFactor, options.dilationWFactor = block.tolist()
        layer.inputs[0], layer.outputs = padded, back.outputs
        model.operators.remove(back)
