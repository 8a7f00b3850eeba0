"""Follows numbered elements through an operator that only moves data."""

from collections.abc import Sequence

import numpy as np
from onnx.reference import ReferenceEvaluator

from npumake.graph.model import Node
from npumake.lowering.encodings import data_of
from npumake.numerics import Array

RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def moved(node: Node, data: Sequence[Array]) -> list[Array]:
    """The node's results, with `data` in place of the inputs that it picks from. It is not for Pad."""
    arrays = [np.broadcast_to(array, tensor.shape) for array, tensor in zip(data, data_of(node), strict=True)]
    if node.op in RESHAPING:
        return [arrays[0].reshape(node.output.shape)]
    if node.op == "Concat":
        return [np.concatenate([each for each in arrays if each.size], node.attributes.get("axis", 1))]
    feeds = {tensor.name: tensor.array for tensor in node.inputs[1:]} | {node.inputs[0].name: arrays[0]}
    return [np.asarray(each) for each in ReferenceEvaluator(node.proto, opsets={"": node.opset}).run(None, feeds)]
