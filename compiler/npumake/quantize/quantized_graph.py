"""The quantized graph: the source's operators, with their scales and integer weights. Emitters start from it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from npumake.graph.interface import TensorType
from npumake.graph.mblt import Segment
from npumake.graph.model import Graph, Node
from npumake.lowering.network.layers import Kind, Layer, Value
from npumake.numerics import Array, integer_type
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized
from npumake.quantize.slots import mask_slots


@dataclass(frozen=True)
class Affine:
    """How a tensor is stored: with one scale and zero point, or with one for each position along `axis`."""

    bits: int
    shape: list[int]
    axis: int
    scale: Array
    zero_point: Array


@dataclass(frozen=True)
class IntegerWeights:
    input: int
    """Which of the node's inputs they are."""
    shape: list[int]
    """[output, height, width, input of its group]."""
    bits: int
    integers: Callable[[], Array]
    """Gives them in that shape. They are gathered only on demand, since a large model has gigabytes."""
    source: Affine
    """The other input. Its scales are folded into the integers."""
    scale: Array
    """By output channel: the real value of one step of the accumulator."""
    drift: Array
    """By output channel: the mean error of rounding, which the bias must take away."""


@dataclass(frozen=True)
class QuantizedSegment:
    """The part of the graph that one NPU segment runs."""

    graph: Graph
    """Each node's learnt weights are a further input of this graph, so that it does not hold them in float."""
    tensors: Mapping[str, Affine]
    weights: Mapping[str, IntegerWeights]
    """By the node's output."""
    only_8_bits: bool
    """Whether wider tensors are to be left in float."""
    input_offsets: Mapping[str, Array]
    """What must be added to an input for its values to fall on whole steps, as fused pixels do not."""


@dataclass(frozen=True)
class QuantizedGraph:
    segments: Sequence[Graph | QuantizedSegment]
    """In the order they run. A plain graph stays in float."""
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]


def quantized_segment(quantized: Quantized, body: Segment) -> QuantizedSegment:
    network, masks = quantized.network, mask_slots(quantized.network)
    layers: dict[str, list[Layer]] = defaultdict(list)
    for layer in (layer for layer in network.layers if layer.kernel.filters):
        layers[layer.node].append(layer)
    weights = {n.output.name: _weights(n, layers[n.name], quantized) for n in body.nodes if n.name in layers}
    written = {origin.tensor for origin in network.origins if not (origin.function or origin.encoding)}
    written.update(quantized.statistics.pixels if quantized.statistics.samples else ())
    written &= {tensor.name for node in body.nodes for tensor in node.operands + node.outputs}
    stored = {
        name: value for name, value in network.tensors.items() if name in written and not masks[value.slots].any()
    }
    tensors = {name: affine for name, value in stored.items() if (affine := _stored(value, quantized.plan))}
    graph = _without_weights(quantized.mblt.graph.extract(body.nodes, body.inputs, body.outputs), weights)
    # What an already quantized source rounds is in its graph, and what it leaves in float stays so.
    only_8_bits = not quantized.statistics.samples
    ports = {name: quantized.plan.port(value) for name, value in network.inputs.items() if name in graph.tensors}
    return QuantizedSegment(graph, tensors, weights, only_8_bits, input_offsets(ports))


def input_offsets(ports: Mapping[str, tuple[Array, Array]]) -> dict[str, Array]:
    """The offset of each input whose zero point has a fraction, given all inputs' scales and zero points."""
    fractions = {name: (zero_point - np.rint(zero_point)) * scale for name, (scale, zero_point) in ports.items()}
    return {name: offset for name, offset in fractions.items() if offset.any()}


def _affine(slots: Array, shape: Sequence[int], axis: int, bits: int, plan: Plan) -> Affine:
    scale, zero_point = plan.scale[slots].astype(np.float32), plan.zero_point[slots].astype(integer_type(bits))
    count = 1 if (scale == scale[0]).all() and (zero_point == zero_point[0]).all() else len(slots)
    return Affine(bits, list(shape), axis, scale[:count], zero_point[:count])


def _stored(value: Value, plan: Plan) -> Affine | None:
    """How a tensor is stored, or None where its scales change along several axes, which ONNX cannot say."""
    axes = [axis for axis, size in enumerate(value.slots.shape) if size > 1] or [0]
    if len(axes) > 1:
        return None
    return _affine(value.slots.reshape(-1), value.shape, axes[0], plan.bits[value.view.buffer], plan)


def _weights(node: Node, layers: Sequence[Layer], quantized: Quantized) -> IntegerWeights:
    """Joins the weights of a node's layers, of which a grouped or transposed convolution has several."""
    plan, first = quantized.plan, layers[0].kernel
    assert first.filters is not None
    shape, groups = first.filters.whole.shape, node.attributes.get("group", 1)
    (scale, drift), slots = np.zeros((2, shape[0]), np.float32), np.zeros((groups, shape[3]), np.int32)
    for layer in layers:
        kernel, rounded = layer.kernel, quantized.weights[layer]
        assert kernel.filters is not None
        outputs = kernel.filters.outputs
        group = slice(None) if kernel.kind == Kind.DEPTHWISE else outputs.indices(shape[0])[0] * groups // shape[0]
        slots[group] = kernel.x.slots[0].reshape(-1, shape[3])
        scale[outputs], drift[outputs] = rounded.scale, rounded.drift
    index = int(node.inputs[1].is_constant)
    flipped = bool(node.attributes.get("transA" if index else "transB"))
    axis = 1 if node.op.startswith("Conv") else len(node.inputs[1 - index].shape) - 1 - (bool(index) == flipped)
    source = _affine(slots.reshape(-1), node.inputs[1 - index].shape, axis, plan.bits[first.x.view.buffer], plan)
    bits, integers = plan.precision.weight_bits[layers[0]], partial(_gathered, layers, quantized, shape)
    return IntegerWeights(index, list(shape), bits, integers, source, scale, drift)


def _gathered(layers: Sequence[Layer], quantized: Quantized, shape: Sequence[int]) -> Array:
    whole = np.zeros(shape, quantized.weights[layers[0]].integers.dtype)
    for layer in layers:
        filters = layer.kernel.filters
        assert filters is not None
        rows, columns = filters.taps or [list(range(size)) for size in shape[1:3]]
        if rows and columns:
            whole[np.ix_(range(shape[0])[filters.outputs], rows, columns)] = quantized.weights[layer].integers
    return whole


def _without_weights(graph: Graph, weights: Mapping[str, IntegerWeights]) -> Graph:
    proto = graph.proto
    for node in proto.graph.node:
        if record := weights.get(node.output[0]):
            given, name = graph.tensors[node.input[record.input]], f"{node.output[0]}.weights"
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given.shape))
            node.input[record.input] = name
    used = {name for node in proto.graph.node for name in node.input}
    kept = [each for each in proto.graph.initializer if each.name in used]
    del proto.graph.initializer[:], proto.graph.value_info[:]
    proto.graph.initializer.extend(kept)
    return Graph(proto, {name: value for name, value in graph.weights.items() if name in used})
