"""Which tensors of an already quantized graph can be stored as the source's integers, with no change to its results."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.network.encoding import Encoding
from npumake.lowering.registry import moves_data

STORED_TYPES = (np.int8, np.uint8, np.int16, np.uint16)
_PICKING = ("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Relu")


def integers_of(conversion: Node) -> Tensor:
    return conversion.output if conversion.op == "QuantizeLinear" else conversion.inputs[0]


def encoding_of(node: Node | None) -> Encoding | None:
    """The integers that a node converts to or from, or None unless they are such as the NPU stores."""
    if node is None or node.op not in CONVERSIONS or node.attributes.get("block_size"):
        return None
    stored, (_, scale, *zero_point) = integers_of(node), node.inputs
    if stored.dtype is None or stored.dtype not in STORED_TYPES or not all(t.is_constant for t in node.inputs[1:]):
        return None
    axis = node.attributes.get("axis", 1) % max(len(stored.shape), 1)
    encoding = Encoding.of(scale.array, zero_point[0].array if zero_point else np.zeros(1), stored.dtype, axis)
    return encoding if all(0 < each < math.inf for each in encoding.scale) else None


def port_encoding(graph: Graph, tensor: Tensor) -> Encoding | None:
    """What an integer input or output of the model stands for."""
    nodes = [graph.producer[tensor]] if tensor in graph.producer else graph.consumers[tensor]
    return next((encoding_of(n) for n in nodes if n.op in CONVERSIONS and integers_of(n) is tensor), None)


def encodings(graph: Graph) -> dict[Tensor, Encoding]:
    """The encoding of each float tensor that has been rounded, or that all its readers will round alike, which wins."""
    return _rounded(graph) | destinations(graph)


def destinations(graph: Graph) -> dict[Tensor, Encoding]:
    """The tensors that the source rounds next, and so may as well be rounded at once, each with its encoding."""
    found: dict[Tensor, Encoding] = {}
    if any(node.op == "QuantizeLinear" for node in graph.nodes):
        for tensor in reversed([*graph.inputs, *graph.producer]):
            wanted = {_wanted(reader, tensor, found) for reader in graph.consumers[tensor]}
            if len(wanted) == 1 and tensor not in graph.outputs and (encoding := wanted.pop()):
                found[tensor] = encoding
    return found


def picks_values(node: Node) -> bool:
    """Whether each result is one of its first input's values, or a constant. Rounding may come before it or after."""
    nearest = node.op in ("Resize", "Upsample") and node.attributes.get("mode", "nearest") == "nearest"
    return node.op not in CONVERSIONS and (moves_data(node) or node.op in _PICKING or nearest)


def data_of(node: Node) -> tuple[Tensor, ...]:
    """The inputs that a node picks from."""
    return node.inputs if node.op == "Concat" else node.inputs[:1]


def _wanted(reader: Node, tensor: Tensor, found: Mapping[Tensor, Encoding]) -> Encoding | None:
    if tensor.dtype != np.float32 or tensor not in data_of(reader):
        return None
    if reader.op == "QuantizeLinear":
        return encoding_of(reader)
    onward = {found.get(each) for each in reader.outputs}
    encoding = onward.pop() if picks_values(reader) and len(onward) == 1 else None
    if encoding is None or encoding.axis is None:
        return encoding

    def run(shape: tuple[int, ...], axis: int) -> tuple[int, int]:
        return shape[axis], math.prod(shape[axis + 1 :])

    alike = [a for a in range(len(tensor.shape)) if run(tensor.shape, a) == run(reader.output.shape, encoding.axis)]
    return replace(encoding, axis=alike[0]) if reader.op == "Reshape" and alike else None


def _rounded(graph: Graph) -> dict[Tensor, Encoding]:
    found: dict[Tensor, Encoding] = {}
    for node in graph.nodes:
        if node.op == "DequantizeLinear" and (encoding := encoding_of(node)):
            found[node.output] = encoding
        elif found and picks_values(node) and not (node.op == "Pad" and fill_of(node) != 0):
            sources = {found.get(tensor) for tensor in data_of(node)}
            if len(sources) == 1 and (encoding := sources.pop()) and encoding.axis is None:
                found |= {tensor: encoding for tensor in node.outputs if tensor.is_float}
    return found


def fill_of(pad: Node) -> float:
    """The constant that a node pads with, or NaN where it is computed at run time."""
    if (tensor := pad.input("constant_value")) and not tensor.is_constant:
        return math.nan
    given = np.ravel(pad.argument("constant_value", pad.attributes.get("value", 0.0)))
    return float(given[0]) if given.size else 0.0
