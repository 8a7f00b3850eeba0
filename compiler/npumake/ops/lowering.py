"""Lowers an MBLT's body to a network of primitives."""

from collections import Counter
from dataclasses import replace

from npumake.graph.mblt import Mblt
from npumake.graph.model import Node, Tensor
from npumake.ops.axes import channel_axes
from npumake.ops.regions import Region, table_regions
from npumake.ops.registry import operators
from npumake.qir.builder import Builder, Part, Pending, grid_of
from npumake.qir.layers import Activation, Function, Kernel, Kind, Network, Operand, Value
from npumake.qir.view import Shape


class Lowering(Builder):
    """What an operator's `lower` works with."""

    def __init__(self, axes: dict[Tensor, int]) -> None:
        super().__init__()
        self.axes = axes
        self.results: dict[Tensor, Value | Pending] = {}

    def value(self, tensor: Tensor) -> Value:
        """The tensor in memory."""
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

    def derived(self, tensor: Tensor, function: Function) -> Value:
        """A function of `tensor` that the graph itself never computes, in 16 bits."""
        pending = self.loaded(self.value(tensor), self.axes[tensor])
        activation = Activation(function=function, argument=tensor.name)
        return self.store(replace(pending, activation=activation), tensor.name, function=function, wide=True)


def lower_body(mblt: Mblt) -> Network:
    body, lowering = mblt.body, Lowering(channel_axes(mblt.graph))
    regions = {region.nodes[-1]: region for region in table_regions(mblt.graph, body.nodes, set(body.outputs))}
    inner = {node for region in regions.values() for node in region.nodes[:-1]}
    steps = [node for node in body.nodes if node not in inner]
    readers = Counter(t for n in steps for t in ({regions[n].argument} if n in regions else set(n.operands)))

    inputs = {t: lowering.allocate(t.shape, lowering.axes[t], t.name) for t in body.inputs}
    lowering.results.update(inputs)
    for node in steps:
        lowering.node = node.name
        lowered = _lower(lowering, node, regions.get(node))
        results: list[Value | Pending] = [*lowered] if isinstance(lowered, list) else [lowered]
        for tensor, result in zip(node.outputs, results, strict=True):
            lowering.results[tensor] = result
            if readers[tensor] != 1 or tensor in body.outputs:
                lowering.value(tensor)
    outputs = {tensor.name: lowering.value(tensor) for tensor in body.outputs}
    return lowering.finish({tensor.name: value for tensor, value in inputs.items()}, outputs)


def _lower(lowering: Lowering, node: Node, region: Region | None) -> Value | Pending | list[Value]:
    if region:
        activation = Activation(function=region, argument=region.argument.name)
        return replace(lowering.accumulated(region.argument, node.output), activation=activation)
    lower = operators()[node.op].lower
    assert lower is not None, "constraints admit a table operator only where it forms a region"
    return lower(lowering, node)
