"""Convolutions that TFLite files spell in other ways, as the operators that LiteRT has for them."""

import struct
from collections import Counter
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npumake.frontends.tflite.flatbuffer import Flatbuffer

MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"
_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")


def adopt_transposed_convolutions(model: Flatbuffer) -> None:
    """Replace MediaPipe's custom operator, which dates from before TRANSPOSE_CONV took a bias."""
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
    """Restore the dilated convolutions that TensorFlow writes as moving pixels into the batch and back."""
    maker = {tensor: operator for operator in model.operators for tensor in operator.outputs}
    reads = Counter([*model.outputs, *(tensor for operator in model.operators for tensor in operator.inputs)])
    for back in [operator for operator in model.operators if model.kind(operator) == "BATCH_TO_SPACE_ND"]:
        chain = [back]
        while len(chain) < 5 and model.kind(chain[0]) != "SPACE_TO_BATCH_ND":
            if (x := chain[0].inputs[0]) not in maker or reads[x] > 1:
                break
            chain.insert(0, maker[x])
        if _dilates(model, chain):
            _join(model, chain)


def _dilates(model: Flatbuffer, chain: list[Any]) -> bool:
    """Whether the operators spell a dilated convolution.

    Along one axis, the layer is between reshapes that give it a height of 1 and take that away.
    """
    spread, layer, back = chain[0], chain[len(chain) // 2], chain[-1]
    if model.kind(spread) != "SPACE_TO_BATCH_ND" or model.kind(layer) not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return False
    if not all(map(model.is_constant, (*spread.inputs[1:], *back.inputs[1:]))):
        return False
    (block, pads), (same_block, crops) = (map(model.integers, each.inputs[1:]) for each in (spread, back))
    if len(chain) != {1: 5, 2: 3}.get(len(block)):
        return False
    if len(block) == 1:
        ends = (spread.outputs[0], layer.inputs[0]), (back.inputs[0], layer.outputs[0])
        shapes = [[model.tensors[tensor].shape for tensor in pair] for pair in ends]
        if any(model.kind(each) not in _RESHAPES for each in chain[1::2]):
            return False
        if any(tall != [flat[0], 1, *flat[1:]] for flat, tall in shapes):
            return False
    options = layer.builtinOptions
    steps = {options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor}
    is_plain = steps == {1} and options.padding == schema.Padding.VALID
    return is_plain and np.array_equal(block, same_block) and bool((pads >= crops).all())


def _join(model: Flatbuffer, chain: list[Any]) -> None:
    spread, layer, back = chain[0], chain[len(chain) // 2], chain[-1]
    (block, pads), crops = map(model.integers, spread.inputs[1:]), model.integers(back.inputs[2])
    pads = np.pad((pads - crops).reshape(-1, 2), ((1, 1), (0, 0)))
    x, y = spread.inputs[0], back.outputs[0]
    padded = model.add_tensor((model.tensors[x].shape + pads.sum(1)).tolist(), like=x)
    joined = [model.new_operator("PAD", [x, model.add_integers(pads)], [padded]), layer]
    layer.builtinOptions.dilationHFactor, layer.builtinOptions.dilationWFactor = [1, *block.tolist()][-2:]
    layer.inputs[0], layer.outputs = padded, [y]
    if len(block) == 1:
        layer.inputs[0], layer.outputs[0] = (_tall(model, tensor) for tensor in (padded, y))
        joined.insert(1, _reshape(model, padded, layer.inputs[0]))
        joined.append(_reshape(model, layer.outputs[0], y))
    place = model.operators.index(back)
    before = [operator for operator in model.operators[:place] if operator not in chain]
    model.operators[: place + 1] = before + joined


def _tall(model: Flatbuffer, like: int) -> int:
    batch, *others = model.tensors[like].shape
    return model.add_tensor([batch, 1, *others], like=like)


def _reshape(model: Flatbuffer, x: int, y: int) -> Any:
    return model.new_operator("RESHAPE", [x, model.add_integers(np.array(model.tensors[y].shape))], [y])
