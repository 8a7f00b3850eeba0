"""A language model's entry points: its graph for a chunk of tokens and for one, each reading part of the KV cache."""

from dataclasses import replace

from npumake.config.settings import Llm, Settings
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.graph.entry_points import DECODE, ENCODE, PREFILL, Device, KvCache
from npumake.graph.language import MOST_POSITIONS, PAST, Decoder
from npumake.graph.mblt import Mblt, Placement, Reason, ReasonKind
from npumake.graph.model import Graph, Node
from npumake.graph.steps import TOKEN_AXIS, encoder_nodes, step_graph
from npumake.lowering.registry import macs_of
from npumake.partition.place import Constraints

SPAN_RATIO = 4
"""Each program reads so many times as much of the cache as the next shorter, which is at least so many chunks."""


def check_steps(mblt: Mblt, settings: Settings, constraints: Constraints) -> None:
    """Refuse a language model whose prefill or decode cannot be placed, before any time is spent on calibration."""
    if decoder := Decoder.of(mblt.graph.metadata):
        if not settings.cpu_offload:
            raise ConfigError("cpu_offload: a language model's package needs its embedding lookup\n  turn it on")
        if settings.llm and (asked := settings.llm.cache_length) > decoder.positions:
            limit = "npumake's limit of" if decoder.positions == MOST_POSITIONS else "the model's"
            warn(f"llm.cache_length: {asked} is shortened to {limit} {decoder.positions} positions")
        if (length := _cache_length(decoder, settings)) <= len(decoder.text.opening):
            raise ConfigError(f"llm.cache_length: {length} leaves no room after the model's first tokens\n  raise it")
        _placed_step(mblt, decoder, PREFILL, _chunk(decoder, settings), length, length, constraints)


def check_changed_steps(mblt: Mblt, parsed: Llm | None, settings: Settings, constraints: Constraints) -> None:
    """Check llm settings that differ from those the MBLT was parsed with. Only the cache and the chunk may change."""
    old, new = (
        f"llm.passage_length {each.passage_length}" if each else "no llm settings" for each in (parsed, settings.llm)
    )
    if old != new:
        raise ConfigError(f"the MBLT was parsed with {old}, but is to be quantized with {new}\n  parse the model again")
    check_steps(mblt, settings, constraints)


def placed_steps(mblt: Mblt, decoder: Decoder, settings: Settings, constraints: Constraints) -> dict[str, Mblt]:
    """Place each step's graph, by the name of its entry point, with the KV cache as its state.

    The prefill and the decode read the whole cache. `decode_256` reads only its first 256 slots.
    """
    length, chunk, steps = _cache_length(decoder, settings), _chunk(decoder, settings), {}
    spans = [length]
    while (shorter := spans[-1] // SPAN_RATIO) >= SPAN_RATIO * chunk:
        spans.append(shorter)
    for span in spans:
        for kind, tokens in ((PREFILL, chunk), (DECODE, 1)):
            name = kind if span == length else f"{kind}_{span}"
            steps[name] = _placed_step(mblt, decoder, name, tokens, span, length, constraints)
    return steps


def _cache_length(decoder: Decoder, settings: Settings) -> int:
    return min((settings.llm or Llm()).cache_length, decoder.positions)


def _chunk(decoder: Decoder, settings: Settings) -> int:
    return min((settings.llm or Llm()).prefill_chunk, _cache_length(decoder, settings) // 2)


def _placed_step(
    mblt: Mblt, decoder: Decoder, name: str, tokens: int, span: int, length: int, constraints: Constraints
) -> Mblt:
    """The graph for `tokens` tokens that reads `span` slots of a cache of `length`, placed as `mblt` is."""
    _require_products(mblt)
    graph, by_name = step_graph(mblt.graph, decoder, tokens, span - tokens), {n.name: n for n in mblt.graph.nodes}
    placements = {node: mblt.placements[by_name[node.name]] for node in graph.nodes if node.name in by_name}
    for past in (each for each in graph.inputs if each.name.startswith(PAST)):
        (joining,) = graph.consumers[past]
        placements |= _beside_its_reader(graph, joining, placements)
    before = encoder_nodes(graph, decoder)
    cached = [each.name for each in graph.inputs if each.is_float and each.name.startswith(PAST)]
    cache = KvCache(cached, TOKEN_AXIS, length, [each.name for each in graph.boundary(before)[1]])
    entry_points = {each if each == ENCODE else name: devices for each, devices in mblt.entry_points.items()}
    step = replace(mblt, graph=graph, entry_points=entry_points, placements=placements, state=(cache,))
    for node in step.npu_nodes:
        for reason in constraints.rejections(node, mblt.target):
            raise _refusal(mblt, node, reason, f"lower llm.cache_length from {length}")
    return step


def _beside_its_reader(graph: Graph, joining: Node, placements: dict[Node, Placement]) -> dict[Node, Placement]:
    """Place the node that joins a cached tensor with the product that reads it, so that the cache stays in the NPU."""
    if not joining.output.is_float:
        return {joining: placements[graph.producer[joining.inputs[1]]]}
    path = [joining]
    while not macs_of(path[-1]):
        path += graph.children(path[-1])
    return dict.fromkeys(path, placements[path[-1]])


def _require_products(mblt: Mblt) -> None:
    for node in (each for each in mblt.graph.nodes if macs_of(each) and mblt.device_of(each) == Device.CPU):
        for reason in (each for each in mblt.placements[node].reasons if each.kind != ReasonKind.STRANDED):
            raise _refusal(mblt, node, reason, reason.remedy)


def _refusal(mblt: Mblt, node: Node, reason: Reason, remedy: str) -> NpumakeError:
    return NpumakeError(
        f'with a KV cache "{node.name}" must run on the NPU, but on {mblt.target.name} it cannot: '
        f"{reason.rule}: {reason.actual}, and the limit is {reason.limit}\n  {remedy}"
    )
