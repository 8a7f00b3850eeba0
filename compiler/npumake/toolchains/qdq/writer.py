"""Writes a quantized graph's scales into it, as QuantizeLinear and DequantizeLinear nodes."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from npumake.graph.model import Graph
from npumake.graph.passes.convert import constant_of, freeze, new_constant
from npumake.graph.passes.names import name_nodes
from npumake.numerics import Array
from npumake.quantize.quantized_graph import Affine, IntegerWeights, QuantizedGraph, QuantizedSegment
from npumake.toolchains.qdq.constants import unsigned
from npumake.toolchains.qdq.joining import joined_model
from npumake.toolchains.qdq.style import PER_AXIS_OPSET, WIDE_AND_NARROW_OPSET
from npumake.toolchains.qdq.weights import as_given, scales_of


def qdq_graph(quantized: QuantizedGraph) -> Graph:
    segments = [each for each in quantized.segments if isinstance(each, QuantizedSegment)]
    bits = {each.bits for segment in segments for each in _rounded_tensors(segment).values()}
    bits |= {each.bits for segment in segments for each in segment.weights.values()}
    model, bodies = joined_model(quantized, PER_AXIS_OPSET if bits <= {8} else WIDE_AND_NARROW_OPSET)
    for segment, body in zip(segments, bodies, strict=True):
        writer, values = _Writer(model.graph, body, segment), ir.convenience.create_value_mapping(model.graph)
        layers = [(values[name].producer(), weights) for name, weights in segment.weights.items()]
        for name, affine in _rounded_tensors(segment).items():
            writer.store(values[name], affine)
        for node, weights in layers:
            assert node is not None
            writer.weigh(node, weights)
    model.graph.sort()
    name_nodes(model)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    return freeze(model)


def _rounded_tensors(segment: QuantizedSegment) -> dict[str, Affine]:
    return {name: each for name, each in segment.tensors.items() if each.bits == 8 or not segment.only_8_bits}


class _Writer:
    def __init__(self, graph: ir.Graph, body: set[ir.Node], segment: QuantizedSegment) -> None:
        self._graph, self._body, self._segment = graph, body, segment
        self._rounded = {node.outputs[0] for node in graph if node.op_type == "DequantizeLinear"}

    def store(self, value: ir.Value, affine: Affine) -> None:
        """Rounds a tensor through a Q/DQ pair.

        All read the rounded one, but for the CPU's reads of what the CPU made.
        """
        made_here = value.producer() in self._body
        uses = [use for use in value.uses() if made_here or use.node in self._body]
        rounded = self._round(self._on_whole_steps(value), affine)
        for node, index in uses:
            node.replace_input_with(index, rounded)
        if made_here:  # Outputs and subgraphs know the tensor by its name.
            rounded.name, value.name = value.name, f"{value.name}.exact"
            rounded.type, rounded.shape = value.type, value.shape
            self._graph.outputs[:] = [rounded if each is value else each for each in self._graph.outputs]

    def _on_whole_steps(self, value: ir.Value) -> ir.Value:
        """Shifts fused pixels onto whole steps, as ONNX's zero points need. The first layer's bias undoes it."""
        offset = self._segment.input_offsets.get(str(value.name))
        return value if offset is None else self._node("Add", value, offset)

    def weigh(self, node: ir.Node, weights: IntegerWeights) -> None:
        placeholder, x = node.inputs[weights.input], node.inputs[1 - weights.input]
        assert placeholder is not None and placeholder.shape is not None and x is not None
        source, shape = weights.source, placeholder.shape.numpy()
        is_plain = len(source.scale) == 1 and (source.bits == 8 or not self._segment.only_8_bits)
        if is_plain and x not in self._rounded:  # Runtimes pick an integer kernel by the pair just before it.
            node.replace_input_with(1 - weights.input, self._round(x, source))
        integers = as_given(node, weights, weights.integers(), shape)
        integers = integers.astype(ml_dtypes.int4) if weights.bits == 4 else integers
        zero_point = np.zeros(1, integers.dtype)
        if is_plain and source.bits == weights.bits == 8 and not self._segment.only_8_bits:
            # On CPUs without VNNI, kernels for uint8 by int8 saturate.
            integers, zero_point = unsigned(integers), unsigned(zero_point)
        stored = new_constant(self._graph, f"{placeholder.name}.quantized", integers)
        scale, unfolding = scales_of(node, weights, shape)
        real = self._dequantized(stored, zero_point, scale)
        node.replace_input_with(weights.input, real if (unfolding == 1).all() else self._node("Mul", real, unfolding))
        self._graph.inputs.remove(placeholder)
        self._correct_bias(node, -weights.drift if weights.input else -weights.drift[:, None])

    def _round(self, x: ir.Value, affine: Affine) -> ir.Value:
        if affine.bits == 8 and not self._segment.only_8_bits:
            # onnxruntime turns int8 activations into uint8, and from opset 21 on gets that wrong.
            affine = replace(affine, zero_point=unsigned(affine.zero_point))
        shape, axis = affine.shape, affine.axis
        if regrouped := len(affine.scale) > 1 and axis != 1:  # OpenVINO misreads scales along any other axis.
            inner = [math.prod(shape[axis + 1 :])] * (axis + 1 < len(shape))
            x, affine = self._node("Reshape", x, np.array([-1, shape[axis], *inner])), replace(affine, axis=1)
        rounded = self._linear("DequantizeLinear", self._linear("QuantizeLinear", x, affine), affine)
        rounded = self._node("Reshape", rounded, np.array(shape)) if regrouped else rounded
        self._rounded.add(rounded)
        return rounded

    def _dequantized(self, stored: ir.Value, zero_point: Array, scale: Array) -> ir.Value:
        """The real weights that `stored` stands for. `scale` broadcasts to them."""
        axes = [] if (scale == scale.flat[0]).all() else [axis for axis, size in enumerate(scale.shape) if size > 1]
        flat = {0: scale.reshape(-1)[:1], 1: scale.reshape(-1)}.get(len(axes), np.ones(1, np.float32))
        real = self._linear(
            "DequantizeLinear", stored, Affine(0, [], max(axes, default=0), flat, zero_point.repeat(len(flat)))
        )
        return real if len(axes) < 2 else self._node("Mul", real, scale)

    def _correct_bias(self, node: ir.Node, product_correction: Array) -> None:
        correction = product_correction * np.float32(node.attributes.get_float("alpha", 1.0))
        result, readers = node.outputs[0], node.outputs[0].uses()
        adding, index, gain = node, 2, node.attributes.get_float("beta", 1.0)
        if node.op_type != "MatMul":
            node.resize_inputs(3)
        elif [use.node.op_type for use in readers] == ["Add"] and not result.is_graph_output():
            adding, index = next((use.node, 1 - use.idx) for use in readers)
        given = adding.inputs[index] if index < len(adding.inputs) else result
        bias = np.zeros((), np.float32) if given is None else constant_of(given)
        if bias is not None and gain:
            corrected = new_constant(self._graph, f"{result.name}.bias", bias + correction / np.float32(gain))
            adding.replace_input_with(index, corrected)
            return
        uses, total = list(readers), self._node("Add", result, correction)
        for reader, position in uses:
            reader.replace_input_with(position, total)
        if result.is_graph_output():
            total.name, total.type, total.shape, result.name = result.name, result.type, result.shape, total.name
            self._graph.outputs[:] = [total if each is result else each for each in self._graph.outputs]

    def _linear(self, op: str, x: ir.Value, affine: Affine) -> ir.Value:
        if len(affine.scale) == 1:
            return self._node(op, x, affine.scale.reshape(()), affine.zero_point.reshape(()))
        return self._node(op, x, affine.scale, affine.zero_point, axis=affine.axis)

    def _node(self, op: str, x: ir.Value, *constants: Array, **attributes: int) -> ir.Value:
        name = f"{op}_{len(self._graph)}"
        inputs = [new_constant(self._graph, f"{name}.{number}", array) for number, array in enumerate(constants, 1)]
        node = ir.node(op, [x, *inputs], attributes, outputs=[ir.Value(name=f"{name}.output")], name=name)
        self._graph.append(node)
        return node.outputs[0]
