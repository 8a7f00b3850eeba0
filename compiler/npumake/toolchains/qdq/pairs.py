"""Writes a per-tensor graph as QDQ ONNX, with a QuantizeLinear and a DequantizeLinear on every tensor with a grid."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from npumake.graph.model import Graph, Node
from npumake.graph.passes.convert import freeze, new_constant, thaw
from npumake.numerics import Array, integer_type
from npumake.quantize.per_tensor.graph import WEIGHTED, Grid, Int8Weights, PerTensorGraph
from npumake.toolchains.qdq.constants import integer_bias, largest_pair, unsigned
from npumake.toolchains.qdq.opsets import body_in_opset
from npumake.toolchains.qdq.style import WIDE_AND_NARROW_OPSET, QdqStyle, SignedGrid


def least_opset(body: PerTensorGraph, style: QdqStyle) -> int:
    """The earliest opset that holds the graph's integers."""
    wide = any(grid.bits > 8 for grid in body.grids.values())
    return max(style.least_opset, WIDE_AND_NARROW_OPSET if wide else 0)


def paired(body: PerTensorGraph, style: QdqStyle) -> Graph:
    """The segment as a QDQ graph, in its own opset or the least that serves. Nodes and tensors keep their names."""
    return _PairWriter(body_in_opset(body, max(body.graph.opset, least_opset(body, style))), style).written()


def effective_bounds(node: Node, grid: Grid) -> dict[str, float]:
    """Those of a Relu's or a Clip's "min" and "max" that change a value which is then rounded to `grid`."""
    unbounded = {"min": -np.inf, "max": np.inf}
    defaults = unbounded | {"min": 0.0} if node.op == "Relu" else unbounded
    bounds = {name: float(np.ravel(node.argument(name, default))[0]) for name, default in defaults.items()}
    with np.errstate(over="ignore"):
        steps = {name: grid.integers(np.array([bound, unbounded[name]])) for name, bound in bounds.items()}
    return {name: bound for name, bound in bounds.items() if steps[name][0] != steps[name][1]}


def clips_nothing(node: Node, grid: Grid) -> bool:
    return node.op in ("Relu", "Clip") and not effective_bounds(node, grid)


class _PairWriter:
    def __init__(self, body: PerTensorGraph, style: QdqStyle) -> None:
        self._body, self._style, self._model = body, style, thaw(body.graph)
        self._graph = self._model.graph
        self._values = ir.convenience.create_value_mapping(self._graph)
        self._taken = {*self._values, *(node.name for node in body.graph.nodes)}
        self._parameters: dict[Grid, tuple[ir.Value, ir.Value]] = {}

    def written(self) -> Graph:
        body, nodes = self._body, list(zip(self._body.graph.nodes, self._graph, strict=True))
        for tensor in (each for each in body.graph.inputs if each.name in body.grids):
            self._round_input(self._values[tensor.name], body.grids[tensor.name])
        for record, node in nodes:
            self._store_constants(record, node)
        for record, node in nodes:
            if self._is_only_a_rounding(record):
                self._replace_by_rounding(node, body.grids[record.output.name])
            elif self._is_a_free_gain(record):
                self._replace_by_scale(node, body.grids[record.output.name])
            elif not self._is_rounded_after_its_clip(record):
                for index, result in enumerate(node.outputs):
                    if grid := body.grids.get(str(result.name)):
                        self._round_result(node, index, grid)
        self._graph.sort()
        common.RemoveUnusedNodesPass()(self._model)
        return freeze(self._model)

    def _is_only_a_rounding(self, node: Node) -> bool:
        grid = self._body.grids.get(node.output.name)
        keeps_grid = grid == self._body.grids.get(node.inputs[0].name)
        is_dropped = grid and keeps_grid and self._style.drops_implied_clips and clips_nothing(node, grid)
        return bool(is_dropped or (grid and node.op == "Identity"))

    def _is_a_free_gain(self, node: Node) -> bool:
        if not (self._style.folds_gains and node.op == "Mul" and (gain := node.inputs[1]).is_constant):
            return False
        old, new = (self._body.grids.get(tensor.name) for tensor in (node.inputs[0], node.output))
        if not (old and new and gain.size == 1 and node.output.shape == node.inputs[0].shape):
            return False
        return new == replace(old, scale=new.scale) and math.isclose(
            new.scale, old.scale * gain.array.item(), rel_tol=1e-6
        )

    def _is_rounded_after_its_clip(self, node: Node) -> bool:
        """Whether the pair after the node's Relu or Clip serves it too. The values are the same either way."""
        graph, grids = self._body.graph, self._body.grids
        readers = graph.consumers[node.output]
        return (
            node.op in (*WEIGHTED, "Add")
            and node.output not in graph.outputs
            and [reader.op for reader in readers] in (["Relu"], ["Clip"])
            and grids.get(node.output.name) == grids.get(readers[0].output.name)
            and (self._is_only_a_rounding(readers[0]) or not self._style.rounds_before_clips)
        )

    def _round_input(self, value: ir.Value, grid: Grid) -> None:
        uses, rounded = list(value.uses()), self._pair(value, grid, str(value.name), f"{value.name}.rounded")
        for node, index in uses:
            node.replace_input_with(index, rounded)

    def _round_result(self, node: ir.Node, index: int, grid: Grid) -> None:
        exact = node.outputs[index]
        name, uses = str(exact.name), list(exact.uses())
        exact.name = self._fresh(f"{name}.exact")
        self._hand_over(exact, uses, self._pair(exact, grid, name), name)

    def _replace_by_rounding(self, node: ir.Node, grid: Grid) -> None:
        old, x = node.outputs[0], node.inputs[0]
        assert x is not None
        self._hand_over(old, list(old.uses()), self._pair(x, grid, str(old.name)), str(old.name))
        self._graph.remove(node, safe=True)

    def _replace_by_scale(self, node: ir.Node, grid: Grid) -> None:
        old, name = node.outputs[0], str(node.outputs[0].name)
        (dequantizing, *_) = node.predecessors()
        parameters = self._parameters_of(grid, name)
        scaled = self._node("DequantizeLinear", f"{name}.dequantized", dequantizing.inputs[0], *parameters)
        self._hand_over(old, list(old.uses()), scaled, name)
        self._graph.remove(node, safe=True)

    def _hand_over(self, old: ir.Value, uses: Sequence[tuple[ir.Node, int]], new: ir.Value, name: str) -> None:
        new.name, new.type, new.shape = name, old.type, old.shape
        read, dequantizing = new, new.producer()
        if uses and old.is_graph_output():  # Rockchip's compiler fails on an output that is also read.
            assert dequantizing
            read = self._node("DequantizeLinear", f"{name}.read", *dequantizing.inputs)
        for node, index in uses:
            node.replace_input_with(index, read)
        self._graph.outputs[:] = [new if each is old else each for each in self._graph.outputs]

    def _pair(self, x: ir.Value, grid: Grid, name: str, result: str | None = None) -> ir.Value:
        parameters = self._parameters_of(grid, name)
        integers = self._node("QuantizeLinear", f"{name}.quantized", x, *parameters)
        return self._node("DequantizeLinear", result or f"{name}.dequantized", integers, *parameters)

    def _parameters_of(self, grid: Grid, name: str) -> tuple[ir.Value, ir.Value]:
        if grid not in self._parameters:
            zero_point = self._in_style(np.array(grid.zero_point, integer_type(grid.bits)), grid)
            scale = self._constant(f"{name}.scale", np.array(grid.scale, np.float32))
            self._parameters[grid] = scale, self._constant(f"{name}.zero_point", zero_point)
        return self._parameters[grid]

    def _in_style(self, integers: Array, grid: Grid) -> Array:
        return np.asarray(unsigned(integers) if self._style.unsigned and not isinstance(grid, SignedGrid) else integers)

    def _store_constants(self, record: Node, node: ir.Node) -> None:
        body = self._body
        if record.op in WEIGHTED and (weights := body.weights.get(record.inputs[1].name)):
            self._store_weights(record, node, weights)
            return
        for index, name in enumerate(record.proto.input):
            if (grid := body.grids.get(name)) and (tensor := body.graph.tensors[name]).is_constant:
                stored = self._constant(f"{name}.integers", self._in_style(grid.integers(tensor.array), grid))
                real = self._node("DequantizeLinear", f"{name}.real", stored, *self._parameters_of(grid, name))
                node.replace_input_with(index, real)

    def _store_weights(self, record: Node, node: ir.Node, weights: Int8Weights) -> None:
        x, given, bias = record.inputs
        integers, zero_point = weights.integers, np.zeros(weights.scale.size, np.int8)
        limit = self._style.largest_signed_pair
        if limit is not None and largest_pair(record, weights) > limit:
            integers, zero_point = unsigned(integers), unsigned(zero_point)
        elif self._style.shifts_weights and integers.min() > np.iinfo(np.int8).min:
            integers, zero_point = integers - 1, zero_point - 1
        node.replace_input_with(1, self._dequantized(given.name, integers, weights.scale, zero_point, weights.axis))
        if self._style.integer_biases:
            integers, scale = integer_bias(bias.array, self._body.grids[x.name].scale, weights)
            node.replace_input_with(2, self._dequantized(bias.name, integers, scale, np.zeros(len(scale), np.int32), 0))

    def _dequantized(self, name: str, integers: Array, scale: Array, zero_point: Array, axis: int) -> ir.Value:
        shape, along = ((), {}) if scale.size == 1 else ((-1,), {"axis": axis})
        constants = {
            "integers": integers,
            "scale": scale.astype(np.float32).reshape(shape),
            "zero_point": zero_point.reshape(shape),
        }
        inputs = [self._constant(f"{name}.{part}", array) for part, array in constants.items()]
        return self._node("DequantizeLinear", f"{name}.real", *inputs, **along)

    def _constant(self, name: str, array: Array) -> ir.Value:
        return new_constant(self._graph, self._fresh(name), array)

    def _node(self, op: str, name: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        name = self._fresh(name)
        node = ir.node(op, inputs, attributes, outputs=[ir.Value(name=name)], name=name)
        self._graph.append(node)
        return node.outputs[0]

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
