"""Replaces single nodes of a quantized graph by several, with grids of their own between them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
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

    def grid(self, tensor: Tensor) -> Grid:
        return self.body.grids[tensor.name]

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

    def number(self, value: float, bits: int) -> ir.Value:
        """A constant on a grid that holds it exactly."""
        return self.constant(np.array(value, np.float32), spanning(value, value, bits))

    def respelled(self, recipes: Mapping[str, "Respelling"]) -> PerTensorGraph:
        graph = self._model.graph
        for record, old in list(zip(self.body.graph.nodes, graph, strict=True)):
            self._name, self._made = record.name, []
            if (recipe := recipes.get(record.op)) and (result := recipe(self, record)):
                self._made[-1].name = record.name
                self._sources |= {str(node.name): self._sources[record.name] for node in self._made}
                ir.convenience.replace_nodes_and_values(graph, old, [old], self._made, old.outputs, [result])
                self._values[record.output.name] = result
        common.RemoveUnusedNodesPass()(self._model)
        common.ShapeInferencePass(check_type=False, strict_mode=False)(self._model)
        changed = replace(self.body, grids=self._grids, weights=self._weights, sources=self._sources)
        return replace(changed, graph=freeze(self._model))

    def _fresh(self, part: str) -> str:
        name = f"{self._name}.{part}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


Respelling = Callable[[Speller, Node], ir.Value | None]
"""From a node to its result. None, before anything is made, leaves the node."""


def respelled(body: PerTensorGraph, recipes: Mapping[str, Respelling]) -> PerTensorGraph:
    return Speller(body).respelled(recipes)


def in_integers(recipe: Respelling) -> Respelling:
    """The same recipe, for nodes that do not stay in float."""
    return lambda speller, node: recipe(speller, node) if speller.body.bits(node) else None


def spanning(low: float, high: float, bits: int) -> Grid:
    """The finest grid that holds 0 and these ends."""
    (first, last), low, high = integer_range(bits), min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / (last - first))) or 1.0
    return Grid(bits, scale, first + round(-low / scale))
