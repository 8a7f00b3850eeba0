"""Rewrites of a TFLite model that leave its meaning alone, and spare tf2onnx what it gets wrong."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake.frontends.tflite.flatbuffer import Flatbuffer
from npumake.numerics import Array

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_WEIGHTED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", LSTM)
_UNFOLDABLE = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")


def name_tensors(model: Flatbuffer) -> None:
    """Give every tensor a unique name, the interface first. TFLite's may be missing or repeated."""
    taken: set[str] = set()
    for number in dict.fromkeys((*model.inputs, *model.outputs, *range(len(model.tensors)))):
        name = model.name(number) or f"tensor_{number}"
        while name in taken:
            name += f"_{number}"
        taken.add(name)
        model.tensors[number].name = name.encode()


def mend_scales(model: Flatbuffer) -> None:
    """Correct old converters' scales: those on float tensors, and a depthwise bias with its weights' axis."""
    for number, tensor in enumerate(model.tensors):
        if not model.is_quantized(number):
            tensor.quantization = None
        elif len(tensor.shape or ()) == 1:
            tensor.quantization.quantizedDimension = 0


def set_shape(model: Flatbuffer, tensor: int, shape: list[int]) -> None:
    model.tensors[tensor].shape, model.tensors[tensor].shapeSignature = shape, None


def dequantize_weights(model: Flatbuffer) -> None:
    """Dequantize the weights of a dynamic-range model, which is a float model with compressed weights.

    LiteRT's kernels for it round each input to 8 bits, on a range that they measure. No NPU does the same, and the
    noise would hide a wrong conversion.
    """
    rewritten = []
    for operator in model.operators:
        if model.kind(operator) in _WEIGHTED and not model.is_quantized(operator.outputs[0]):
            for place, weights in enumerate(operator.inputs):
                if place and weights >= 0 and model.is_quantized(weights):
                    real = model.add_tensor(model.tensors[weights].shape)
                    rewritten.append(model.new_operator("DEQUANTIZE", [weights], [real]))
                    operator.inputs[place] = real
        rewritten.append(operator)
    model.operators[:] = rewritten


def dequantize_embeddings(model: Flatbuffer) -> None:
    """Dequantize embeddings before their rows are gathered. Afterwards would pass for a quantized activation."""
    readers = defaultdict(list)
    for operator in model.operators:
        for tensor in operator.inputs:
            readers[tensor].append(operator)
    for first in [each for each in model.operators if model.kind(each) == "GATHER"]:
        (table, indices), [rows] = first.inputs, first.outputs
        following = [model.kind(each) for each in readers[rows]]
        if following == ["DEQUANTIZE"] and model.is_constant(table) and rows not in model.outputs:
            [second], real = readers[rows], model.add_tensor(model.tensors[table].shape)
            first.inputs, first.outputs, second.inputs, second.outputs = (
                [real, indices],
                second.outputs,
                [table],
                [real],
            )
            model.operators.remove(second)
            model.operators.insert(model.operators.index(first), second)


def clear_states(model: Flatbuffer) -> None:
    for number, tensor in enumerate(model.tensors):
        if tensor.isVariable:
            model.make_constant(number, np.zeros(tensor.shape, model.type_name(number)))


def settle(model: Flatbuffer, values: Mapping[str, Array]) -> None:
    """Gives the model the shapes that LiteRT found, and its values for all that depends on no input.

    That folds float16 and sparse weights, and the arithmetic on shapes.
    """
    unsure: set[int] = set()  # Computed integers may be sizes, so what follows them keeps the file's shapes.
    remaining = []
    for operator in model.operators:
        read = [tensor for tensor in operator.inputs if tensor >= 0]
        sure, results = unsure.isdisjoint(read), [t for t in operator.outputs if model.name(t) in values]
        if sure and _is_foldable(model, operator, read):
            for tensor in results:
                model.make_constant(tensor, values[model.name(tensor)])
        else:
            remaining.append(operator)
            sure &= not any(model.type_name(tensor) in ("int32", "int64") for tensor in operator.outputs)
        for tensor in results:
            if sure:
                set_shape(model, tensor, [*values[model.name(tensor)].shape])
            else:
                unsure.add(tensor)
    model.operators[:] = remaining


def empty_unused(model: Flatbuffer) -> None:
    """Empty the unused tensors, since tf2onnx reads them all and fails on sparse and 4-bit ones."""
    used = {*model.inputs, *model.outputs, *(t for op in model.operators for t in (*op.inputs, *op.outputs))}
    for number, tensor in enumerate(model.tensors):
        if number not in used:
            tensor.buffer, tensor.sparsity, tensor.quantization, tensor.type = 0, None, None, 0


def _is_foldable(model: Flatbuffer, operator: Any, read: list[int]) -> bool:
    kind = model.kind(operator)
    return kind == "SHAPE" or (kind not in _UNFOLDABLE and bool(read) and all(map(model.is_constant, read)))
