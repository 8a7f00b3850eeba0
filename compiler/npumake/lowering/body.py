"""Lowers an MBLT's body to a network of primitives."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from npumake.graph.language import NEWEST, PAST, Decoder
from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node
from npumake.lowering.axes import channel_axes
from npumake.lowering.context import Lowering
from npumake.lowering.encodings import destinations, encodings
from npumake.lowering.network.builder import Pending
from npumake.lowering.network.encoding import Encoding
from npumake.lowering.network.layers import Activation, Network, Value
from npumake.lowering.network.view import View, along
from npumake.lowering.regions import TableRegion, table_regions
from npumake.lowering.registry import Fusion, fusions, operators


def lower_body(mblt: Mblt, fused: Mapping[str, Encoding] | None = None, like: Graph | None = None) -> Network:
    """Lowers the NPU's nodes to layers. `fused` inputs arrive as pixels, and `like` is a graph whose slots to copy."""
    decoder = Decoder.of(mblt.graph.metadata)
    graph, body, axes = mblt.graph, mblt.body, dict(channel_axes(mblt.graph))
    axes |= {graph.tensors[t.name]: axis for t, axis in (channel_axes(like) if like else {}).items()}
    along_keys = frozenset(decoder.along_keys if decoder else ())
    lowering = Lowering(graph, axes, encodings(graph), destinations(graph), along_keys)
    cache, newest = mblt.kv_cache, dict[str, Value]()
    pasts = {graph.tensors[name]: name.removeprefix(PAST) for name in (cache.inputs if cache else ())}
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
        if decoder and cache and (name := pasts.get(node.inputs[0])):
            newest[NEWEST + name] = _cached(lowering, node, cache.length, name in decoder.values)
            continue
        lowered = groups[node].lower(lowering) if node in groups else _lower(lowering, node)
        results: list[Value | Pending] = [*lowered] if isinstance(lowered, list) else [lowered]
        for tensor, result in zip(node.outputs, results, strict=True):
            lowering.results[tensor] = result
            if readers[tensor] != 1 or tensor in body.outputs:
                lowering.value(tensor)
    held: dict[str, Value | None] = {tensor.name: None for node in body.nodes for tensor in node.outputs}
    held |= {tensor.name: result for tensor, result in lowering.results.items() if isinstance(result, Value)}
    return lowering.finish(held | newest, [t.name for t in body.inputs], [*(t.name for t in body.outputs), *newest])


def _cached(lowering: Lowering, node: Node, length: int, tokens_last: bool) -> Value:
    """Lowers a KV cache's concatenation, and gives the new tokens' rows.

    Those are copied, on their own scales, to the end of the slots that the step reads, which are the first of `length`.
    Attention sums values over the tokens, so those lie side by side.
    """
    (past, new), (batch, heads, span, size) = node.inputs, node.output.shape
    rows = lowering.value(new)
    whole = Value(View.allocate((batch, heads, length, size), (0, 1, 3, 2) if tokens_last else None), rows.slots)
    lowering.results[past], lowering.results[node.output] = whole, whole[along(2, slice(span), 4)]
    lowering.copy(rows, (end := whole[along(2, slice(past.shape[2], span), 4)]).view)
    return end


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
