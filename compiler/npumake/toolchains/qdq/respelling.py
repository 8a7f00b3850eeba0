"""Replaces single nodes of a quantized graph by several, with grids of their own between them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from npumake.graph.model import Node, Tensor
from npumake.graph.passes.convert import freeze, new_constant, thaw
from npumake.numerics import Array, integer_range
from npumake.quantize.per_tensor.graph import Grid, Int8Weights, PerTensorGraph

Operand = Tensor | ir.Value | None


class Speller:
    """Makes the nodes that stand for one node. The last of them takes that node's name, and its result's."""

    def __init__(self, body: PerTensorGraph) -> None:
        self.body, self._model = body, thaw(body.graph)
        self._values = ir.convenience.create_value_mapping(self._model.graph)
        self._taken = {*self._values, *body.sources}
        self._grids, self._weights, self._sources = dict(body.grids), dict(body.weights), dict(body.sources)
        self._made: list[ir.Node] = []
        self._name = ""
        self.bits: int | None = None
        """The width of the node that is being respelled. Where it stays in float, so does all that stands for it."""

    def grid(self, operand: Tensor | ir.Value) -> Grid | None:
        return self._grids.get(str(operand.name)) if self.bits else None

    def ends(self, tensor: Tensor) -> tuple[float, float]:
        grid = self.grid(tensor)
        return grid.ends if grid else (0.0, 0.0)

    def span(self, *values: float) -> Grid | None:
        """The finest grid of the node's width that holds 0 and these values."""
        return spanning(min(values), max(values), self.bits) if self.bits else None

    def like(self, tensor: Tensor, gain: float) -> Grid | None:
        """The grid whose integers are those of the tensor's, for values that are `gain` times as large."""
        grid = self.grid(tensor)
        if grid is None:
            return None
        return Grid(
            grid.bits, float(np.float32(grid.scale * abs(gain))), grid.zero_point if gain > 0 else ~grid.zero_point
        )

    def moved(self, op: str, x: Tensor | ir.Value, *arguments: Operand, **attributes: Any) -> ir.Value:
        """Add a node that only moves or picks values, and so keeps their grid."""
        return self.node(op, x, *arguments, grid=self.grid(x), **attributes)

    def reshaped(self, x: Tensor | ir.Value, *shape: int) -> ir.Value:
        return self.moved("Reshape", x, self.integers(*shape))

    def node(self, op: str, *inputs: Operand, grid: Grid | None = None, **attributes: Any) -> ir.Value:
        """Add a node whose result has `grid`. The last node's result has the old result's."""
        name, values = self._fresh(op), [self._values[x.name] if isinstance(x, Tensor) else x for x in inputs]
        self._made.append(ir.node(op, values, attributes, outputs=[ir.Value(name=name)], name=name))
        self._grids |= {name: grid} if grid else {}
        return self._made[-1].outputs[0]

    def integers(self, *numbers: int) -> ir.Value:
        return self.constant(np.array(numbers, np.int64))

    def constant(self, value: Array | Int8Weights, grid: Grid | None = None) -> ir.Value:
        name = self._fresh("constant")
        if isinstance(value, Int8Weights):
            self._weights[name], value = value, value.reals()
        self._grids |= {name: grid} if grid else {}
        return new_constant(self._model.graph, name, value)

    def reals(self, values: Array | float) -> ir.Value:
        """A constant on a grid of its own. A single number is held exactly."""
        array = np.asarray(values, np.float32)
        return self.constant(array, self.span(float(array.min()), float(array.max())))

    def zero(self, beside: Tensor | ir.Value) -> ir.Value:
        """0 on the grid of the tensor that it meets, whose steps a coarser one would swamp."""
        return self.constant(np.zeros((), np.float32), self.grid(beside))

    def respelled(self, recipes: Mapping[str, "Respelling"]) -> PerTensorGraph:
        graph = self._model.graph
        for record, old in list(zip(self.body.graph.nodes, graph, strict=True)):
            self._name, self._made, self.bits = record.name, [], self.body.bits(record)
            if (recipe := recipes.get(record.op)) and (result := recipe(self, record)):
                self._made[-1].name = record.name
                self._sources |= {str(node.name): self._sources[record.name] for node in self._made}
                ir.convenience.replace_nodes_and_values(graph, old, [old], self._made, old.outputs, [result])
                self._values[record.output.name] = result
        common.RemoveUnusedNodesPass()(self._model)
        common.ShapeInferencePass(check_type=False, strict_mode=False)(self._model)
        changed = freeze(self._model)
        return PerTensorGraph(
            changed,
            {name: grid for name, grid in self._grids.items() if name in changed.tensors},
            {name: weights for name, weights in self._weights.items() if name in changed.tensors},
            {node.name: self._sources[node.name] for node in changed.nodes},
        )

    def _fresh(self, part: str) -> str:
        name = f"{self._name}.{part}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


Respelling = Callable[[Speller, Node], ir.Value | None]
"""From a node to its result. None, before anything is made, leaves the node."""


def respelled(body: PerTensorGraph, recipes: Mapping[str, Respelling]) -> PerTensorGraph:
    return Speller(body).respelled(recipes) if any(node.op in recipes for node in body.graph.nodes) else body


def in_integers(recipe: Respelling) -> Respelling:
    """The same recipe, for nodes that do not stay in float."""
    return lambda speller, node: recipe(speller, node) if speller.bits else None


def spanning(low: float, high: float, bits: int) -> Grid:
    """The finest grid that holds 0 and these ends."""
    (first, last), low, high = integer_range(bits), min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / (last - first))) or 1.0
    return Grid(bits, scale, first + round(-low / scale))
