"""What an operator works with when it lowers a node: the tensors so far, and ways to add layers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.weight_steps import weight_steps
from npumake.lowering.network.builder import Builder, Part, Pending, grid_of
from npumake.lowering.network.encoding import Encoding
from npumake.lowering.network.layers import Activation, Filters, Function, Kernel, Kind, Operand, Value
from npumake.lowering.network.view import Shape
from npumake.numerics import Array


class Lowering(Builder):
    """A network under construction, in the terms of the graph's tensors."""

    def __init__(
        self,
        graph: Graph,
        axes: Mapping[Tensor, int],
        encodings: Mapping[Tensor, Encoding],
        destinations: Mapping[Tensor, Encoding],
        with_one_scale: frozenset[str],
    ) -> None:
        """`axes` are the tensors' channel axes. `encodings` and `destinations` say how a quantized source rounds."""
        super().__init__({tensor.name: encoding for tensor, encoding in encodings.items()}, with_one_scale)
        self.graph, self.axes = graph, axes
        self._destinations, self._weight_steps = destinations, weight_steps(graph)
        self.results: dict[Tensor, Value | Pending] = {}

    def value(self, tensor: Tensor) -> Value:
        """The tensor in memory, which stores it if it is still in an accumulator."""
        if tensor.is_constant:
            return self.constant(tensor.array, max(len(tensor.shape) - 1, 0))
        result = self.results[tensor]
        if isinstance(result, Pending):
            result = self.results[tensor] = self.store(result, tensor.name)
        return result

    def open(self, tensor: Tensor, shape: Shape, axis: int | None = None) -> Pending | None:
        """The tensor still in its accumulator, if the node being lowered may add to it."""
        result = self.results.get(tensor)
        fits = isinstance(result, Pending) and result.shape == shape and axis in (None, result.axis)
        return result if isinstance(result, Pending) and fits and result.activation is None else None

    def accumulated(self, tensor: Tensor, like: Tensor, axis: int | None = None) -> Pending:
        """The tensor in an accumulator, broadcast to the shape of `like`."""
        if pending := self.open(tensor, like.shape, axis):
            return pending
        return self.loaded(self.value(tensor).broadcast_to(like.shape), self.axes[like] if axis is None else axis)

    def loaded(self, value: Value, axis: int) -> Pending:
        return self.result(value.shape, axis, [Part(Kernel(Kind.RESCALE, Operand.of(self.as_grid(value, axis))))])

    def result(self, shape: Shape, axis: int, parts: list[Part], grid: Shape | None = None) -> Pending:
        return Pending(self.node, shape, axis, grid or grid_of(shape, axis), tuple(parts))

    def filters(self, node: Node, whole: Array) -> Filters:
        """The node's learnt weights, given as [output, height, width, input of its group]."""
        if (steps := self._weight_steps.get(node.name)) is None:
            return Filters(whole)
        return Filters(whole, steps=np.broadcast_to(steps.scale, len(whole)), bits=steps.bits)

    def rounded(self, value: Value, encoding: Encoding, tensor: Tensor) -> Value:
        """Stores `value`, which is all or part of `tensor`, as the integers of `encoding`."""
        if (self.grids(value) == encoding.spread(len(value.shape))).all():
            return value
        axis = self.axes[tensor] if encoding.axis is None else encoding.axis
        result = self.allocate(value.shape, axis, tensor.name, encoding=encoding)
        self.store_in(self.loaded(value, axis), self.as_grid(result, axis))
        return result

    def part_of(self, whole: Tensor, part: Tensor) -> Value:
        """`part` in memory, to be copied into `whole`. If the source rounds that next, the parts are rounded now."""
        encoding = self._destinations.get(whole)
        encoding = encoding if encoding and encoding.axis is None else None
        if part.is_constant:
            return self.constant(part.array, self.axes[whole], encoding=encoding)
        return self.rounded(self.value(part), encoding, whole) if encoding else self.value(part)

    def is_destined(self, tensor: Tensor) -> bool:
        """Whether a quantized source rounds the whole of `tensor` next, so that `part_of` rounds its parts at once."""
        return tensor in self._destinations and self._destinations[tensor].axis is None

    def derived(self, tensor: Tensor, function: Function) -> Value:
        """A function of `tensor` that the graph itself never computes, in 16 bits."""
        pending = self.loaded(self.value(tensor), self.axes[tensor])
        activation = Activation(function=function, argument=tensor.name)
        return self.store(replace(pending, activation=activation), tensor.name, function=function, wide=True)
