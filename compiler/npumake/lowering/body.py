"""Lowers an MBLT's body to a network of primitives."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from npumake.graph.language import PAST, Decoder
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.weight_steps import weight_steps
from npumake.lowering.axes import channel_axes
from npumake.lowering.encodings import destinations, encodings
from npumake.lowering.network.builder import Builder, Part, Pending, grid_of
from npumake.lowering.network.encoding import Encoding
from npumake.lowering.network.layers import Activation, Filters, Function, Kernel, Kind, Network, Operand, Value
from npumake.lowering.network.view import Shape, View, along
from npumake.lowering.regions import TableRegion, table_regions
from npumake.lowering.registry import Fusion, fusions, operators
from npumake.numerics import Array


class Lowering(Builder):
    """What an operator's `lower` works with."""

    def __init__(self, graph: Graph, decoder: Decoder | None, like: Graph | None) -> None:
        encoded = {tensor.name: encoding for tensor, encoding in encodings(graph).items()}
        super().__init__(encoded, frozenset(decoder.along_keys if decoder else ()))
        self.graph, self.axes = graph, channel_axes(graph)
        self.axes |= {graph.tensors[t.name]: axis for t, axis in (channel_axes(like) if like else {}).items()}
        self._destinations, self._weight_steps = destinations(graph), weight_steps(graph)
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

    def filters(self, node: Node, whole: Array) -> Filters:
        """The node's learnt weights, given as [output, height, width, input of its group]."""
        if (steps := self._weight_steps.get(node.name)) is None:
            return Filters(whole)
        return Filters(whole, steps=np.broadcast_to(steps.scale, len(whole)), bits=steps.bits)

    def rounded(self, value: Value, encoding: Encoding, tensor: Tensor) -> Value:
        """`value`, which is all or part of `tensor`, as these integers."""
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
        """Whether `part_of` rounds its parts."""
        return tensor in self._destinations and self._destinations[tensor].axis is None

    def derived(self, tensor: Tensor, function: Function) -> Value:
        """A function of `tensor` that the graph itself never computes, in 16 bits."""
        pending = self.loaded(self.value(tensor), self.axes[tensor])
        activation = Activation(function=function, argument=tensor.name)
        return self.store(replace(pending, activation=activation), tensor.name, function=function, wide=True)


def lower_body(mblt: Mblt, fused: Mapping[str, Encoding] | None = None, like: Graph | None = None) -> Network:
    """`fused` has the inputs that arrive as pixels. A language model's step gets the slots of the graph `like`."""
    decoder = Decoder.of(mblt.graph.metadata)
    body, lowering = mblt.body, Lowering(mblt.graph, decoder, like)
    pasts = {
        mblt.graph.tensors[PAST + name]: name for name in (decoder.keys + decoder.values if decoder and like else ())
    }
    groups = {fusion.nodes[-1]: fusion for fusion in _fused(mblt)}
    inner = {node for fusion in groups.values() for node in fusion.nodes[:-1]}
    steps = [node for node in body.nodes if node not in inner]
    readers = Counter(t for node in steps for t in (groups[node].operands if node in groups else set(node.operands)))

    for tensor in (tensor for tensor in body.inputs if tensor not in pasts):
        encoding = (fused or {}).get(tensor.name)
        axis = lowering.axes[tensor] if encoding is None or encoding.axis is None else encoding.axis
        lowering.results[tensor] = lowering.allocate(tensor.shape, axis, tensor.name, encoding=encoding)
    for node in steps:
        lowering.node = node.name
        if decoder and node.inputs[0] in pasts:
            lowering.results[node.output] = _cached(lowering, node, pasts[node.inputs[0]] in decoder.values)
            continue
        lowered = groups[node].lower(lowering) if node in groups else _lower(lowering, node)
        results: list[Value | Pending] = [*lowered] if isinstance(lowered, list) else [lowered]
        for tensor, result in zip(node.outputs, results, strict=True):
            lowering.results[tensor] = result
            if readers[tensor] != 1 or tensor in body.outputs:
                lowering.value(tensor)
    held: dict[str, Value | None] = {tensor.name: None for node in body.nodes for tensor in node.outputs}
    held |= {tensor.name: result for tensor, result in lowering.results.items() if isinstance(result, Value)}
    # The cache comes first, so that both of a language model's programs have it at one place in DRAM.
    inputs = [t.name for t in (*pasts, *(t for t in body.inputs if t not in pasts))]
    return lowering.finish(held, inputs, [*(t.name for t in body.outputs), *pasts.values()])


def _cached(lowering: Lowering, node: Node, tokens_last: bool) -> Value:
    """The new tokens' rows go to the end of the cache, on their own scales, and the whole of it is the input.

    Attention sums values over the tokens, so those lie side by side.
    """
    past, new = node.inputs
    rows = lowering.value(new)
    whole = Value(View.allocate(node.output.shape, (0, 1, 3, 2) if tokens_last else None), rows.slots)
    lowering.results[past], lowering.results[new] = whole, (end := whole[along(2, slice(past.shape[2], None), 4)])
    lowering.copy(rows, end.view)
    return whole


def _fused(mblt: Mblt) -> Iterator[Fusion]:
    """The known patterns that lie whole in the body, then tables among the other nodes."""
    free, kept = set(mblt.body.nodes), set(mblt.body.outputs)
    for fusion in fusions(mblt.graph):
        if free.issuperset(fusion.nodes):
            free.difference_update(fusion.nodes)
            yield fusion
    yield from map(_as_table, table_regions(mblt.graph, [node for node in mblt.body.nodes if node in free], kept))


def _as_table(region: TableRegion) -> Fusion:
    def lower(lowering: Lowering) -> Pending:
        activation = Activation(function=region, argument=region.argument.name)
        return replace(lowering.accumulated(region.argument, region.nodes[-1].output), activation=activation)

    return Fusion(region.nodes, lower)


def _lower(lowering: Lowering, node: Node) -> Value | Pending | list[Value]:
    lower = operators()[node.op].lower
    assert lower is not None, "constraints admit a table operator only where it forms a region"
    return lower(lowering, node)
