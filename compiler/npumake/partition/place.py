"""Places every node in a segment on the CPU or on the NPU, with the reasons."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Protocol

from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.errors import NpumakeError
from npumake.graph.entry_points import DECODE, ENCODE, MAIN, Device
from npumake.graph.language import Decoder
from npumake.graph.mblt import Mblt, Placement, Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.skeleton import describe_unknown
from npumake.graph.steps import encoder_nodes
from npumake.lowering.registry import Fusion, fusions, macs_of, moves_data
from npumake.partition.bounds import check_bounds, out_of_bounds
from npumake.partition.conversions import unpaired_conversions, unscaled_nodes
from npumake.partition.convex import heaviest_body
from npumake.partition.decode import decode_nodes
from npumake.partition.fills import filled_nodes
from npumake.partition.islands import Balance, IslandJudge, stages_of
from npumake.partition.raw_heads import after_raw_heads

LEAST_FURTHER_SHARE = 0.01
"""A model keeps one body unless more than this share of the MACs that the NPU could run lies outside it."""
MAX_LISTED = 50
MAX_SWITCH_SIZE = 16
_MASK = Reason(
    "attention mask",
    "it prepares one",
    "values that can be calibrated",
    "nothing: it is cheap on the CPU",
    kind=ReasonKind.CHOICE,
)


class Constraints(Protocol):
    """What placement asks of a target's toolchain."""

    def rejections(self, node: Node, target: Target) -> list[Reason]: ...

    def fusion_rejections(self, fusion: Fusion, target: Target) -> list[Reason]: ...

    def speedup(self, target: Target) -> float: ...


def place(
    graph: Graph,
    target: Target,
    settings: Settings,
    constraints: Constraints,
    in_float: Mapping[str, Reason] | None = None,
) -> Mblt:
    """Give the NPU the heaviest convex part of the graph, or several parts where that saves time.

    `in_float` names further nodes that must stay on the CPU.
    """
    reasons = {node: constraints.rejections(node, target) for node in graph.nodes}
    for node in graph.nodes if in_float else ():
        reasons[node] += [in_float[node.name]] if in_float and node.name in in_float else []
    # Named outputs say exactly where the body ends, so they overrule the search for decoding.
    decoding = decode_nodes(graph) if settings.body.float_decode and not settings.body.outputs else {}
    if not settings.cpu_offload:
        decoding = after_raw_heads(graph, decoding) | decoding
    for node, reason in (
        decoding | filled_nodes(graph) | _branches_on_inputs(graph) | out_of_bounds(graph, settings.body)
    ).items():
        reasons[node].append(reason)
    for node, reason in unscaled_nodes(graph).items():
        reasons[node] = reasons[node] or [reason]
    for node, reason in unpaired_conversions(graph, reasons).items():
        reasons[node].append(reason)
    _judge_fusions(graph, target, constraints, reasons)
    candidates = _worthwhile(graph, {node for node in graph.nodes if not reasons[node]})
    body = _worthwhile(graph, heaviest_body(graph, {node: macs_of(node) for node in graph.nodes if node in candidates}))
    if not body:
        raise NpumakeError("\n".join(filter(None, [_nothing_runs(target, reasons), describe_unknown(graph)])))

    on_npu, dropped = body, {}
    if decoder := Decoder.of(graph.metadata):  # The products must stay beside the KV cache, whatever lies between them.
        on_npu = candidates
    elif _may_split(settings) and _macs(candidates - body) > LEAST_FURTHER_SHARE * _macs(candidates):
        judge = IslandJudge(graph, target, constraints.speedup(target))
        islands = judge.worthwhile(candidates - graph.descendants(decoding))
        on_npu = islands.on_npu if islands.on_npu and judge.gain(islands.on_npu) > judge.gain(body) else body
        dropped = {**islands.dropped}

    before = graph.ancestors(on_npu) - on_npu
    excluded, after = {node for node in graph.nodes if reasons[node]}, set(graph.nodes) - on_npu - before
    blockers = _nearest(reversed(graph.nodes), graph.children, excluded, before)
    blockers |= _nearest(graph.nodes, graph.parents, excluded, after)
    for node in (before | after) - excluded:
        reasons[node] = [_stranded(blockers.get(node), "before" if node in before else "after", dropped.get(node))]
    parts = {MAIN: set(graph.nodes)}
    if decoder and (encoder := set(encoder_nodes(graph, decoder))):
        parts = {ENCODE: encoder, DECODE: set(graph.nodes) - encoder}
    entry_points, placements = dict[str, list[Device]](), dict[Node, Placement]()
    for name, nodes in parts.items():
        stages = stages_of(graph, on_npu, nodes)
        stages |= dict.fromkeys(after & nodes, max((stages[node] for node in on_npu & nodes), default=-1) + 1)
        stages |= _beside_their_readers(graph, decoder.values, stages) if decoder and name != ENCODE else {}
        first = sum(map(len, entry_points.values()))
        numbers = {stage: number for number, stage in enumerate(sorted(set(stages.values())), first)}
        placements |= {node: Placement(numbers[stage], tuple(reasons[node])) for node, stage in stages.items()}
        entry_points[name] = [Device.NPU if stage % 2 else Device.CPU for stage in numbers]
    mblt = Mblt(graph, target, settings.to_data(), entry_points, {node: placements[node] for node in graph.nodes})
    check_bounds(settings.body, mblt.body.inputs, mblt.body.outputs)
    return mblt


def placed_again(mblt: Mblt, in_float: Mapping[str, Reason], constraints: Constraints) -> Mblt:
    """Place the MBLT again, with the nodes that `in_float` names on the CPU."""
    if not in_float:
        return mblt
    placed = place(mblt.graph, mblt.target, Settings.from_data(mblt.settings), constraints, in_float)
    return replace(mblt, entry_points=placed.entry_points, placements=placed.placements)


def _beside_their_readers(graph: Graph, values: Iterable[str], stages: Mapping[Node, int]) -> dict[Node, int]:
    """Compute attention's values only in the stage that reads them, so that they need not wait on the host."""
    moved = {}
    for name in values:
        (reader,), node = graph.consumers[graph.tensors[name]], graph.producer[graph.tensors[name]]
        while stages[node] % 2 and len(graph.children(node)) == 1 and len(graph.parents(node)) == 1:
            moved[node], node = stages[reader], graph.parents(node)[0]
    return moved


def _may_split(settings: Settings) -> bool:
    """A body that the user names, and one that the application calls itself, is whole."""
    return settings.cpu_offload and not (settings.body.inputs or settings.body.outputs)


def _macs(nodes: Iterable[Node]) -> int:
    return sum(map(macs_of, nodes))


def _judge_fusions(graph: Graph, target: Target, constraints: Constraints, reasons: dict[Node, list[Reason]]) -> None:
    """Give all the nodes of a normalization or masked softmax the same reasons: apart, they would lose precision."""
    for fusion in (each for each in fusions(graph) if not each.optional):
        refusals = reasons[fusion.nodes[-1]] or constraints.fusion_rejections(fusion, target)
        for node in fusion.nodes:
            reasons[node] += [reason for reason in refusals if reason not in reasons[node]]
        if fusion.mask_preparation and _MASK not in reasons[fusion.mask_preparation]:
            reasons[fusion.mask_preparation].append(_MASK)


def _branches_on_inputs(graph: Graph) -> dict[Node, Reason]:
    """Find the If nodes that would fold away if the user fixed a few small inputs."""
    deciding: dict[Tensor, frozenset[str] | None] = {
        tensor: frozenset([tensor.name]) if 0 < tensor.size <= MAX_SWITCH_SIZE else None for tensor in graph.inputs
    }
    found = {}
    for node in graph.nodes:
        if node.op == "If" and (names := deciding.get(node.inputs[0])):
            setting = ", ".join(f"{name}: {{value: ...}}" for name in sorted(names))
            actual = "it branches on the input " + " and ".join(f'"{name}"' for name in sorted(names))
            remedy = f"fix the value in the manifest, which frees the branch for the NPU:  inputs: {{{setting}}}"
            found[node] = Reason("constant condition", actual, "known at compile time", remedy)
        sources = [deciding.get(tensor) for tensor in node.operands]
        known = frozenset[str]().union(*filter(None, sources)) if all(sources) else None
        deciding |= dict.fromkeys(node.outputs, known)
    return found


def _worthwhile(graph: Graph, nodes: set[Node]) -> set[Node]:
    """Drop from `nodes` the islands that would lose precision on the NPU and save the CPU nothing."""
    seeds = [node for node in nodes if macs_of(node)] or [node for node in nodes if not moves_data(node)] or [*nodes]
    connected = set(seeds)
    for node in seeds:
        joined = nodes.intersection(graph.parents(node) + graph.children(node)) - connected
        connected |= joined
        seeds += joined
    return connected


def _nearest(
    order: Iterable[Node], neighbours: Callable[[Node], list[Node]], excluded: set[Node], among: set[Node]
) -> dict[Node, Node]:
    """For nodes `among`, an excluded node that lies between each and the body."""
    found: dict[Node, Node] = {}
    for node in order:
        if node in among:
            reached = [node] if node in excluded else [found[n] for n in neighbours(node) if n in found]
            if reached:
                found[node] = reached[0]
    return found


def _stranded(blocker: Node | None, where: str, balance: Balance | None) -> Reason:
    """Why a node that the NPU could run is not on it. `balance` is that of its island, if that was weighed."""
    if blocker is None and balance is None:
        actual = "it is not joined to the body, and has no MACs"
        return Reason("stranded", actual, "one body", "nothing: it is cheap", kind=ReasonKind.STRANDED)
    said = [f'it runs {where} "{blocker.name}" ({blocker.op}), which is on the CPU'] if blocker else []
    limit, remedy = "one body, which no path leaves and re-enters", f'see "{blocker.name}"' if blocker else "nothing"
    if balance:
        cost, saved = (f"{ns / 1000:.2g} µs" for ns in (balance.cost, balance.saved))
        said.append(f"its island costs more than it saves: about {cost} to cross to the NPU and back, against {saved}")
        limit = "a segment that lowers the estimated time"
    return Reason(
        "stranded", ", and ".join(said), limit, remedy, blocker.name if blocker else None, ReasonKind.STRANDED
    )


def _nothing_runs(target: Target, reasons: Mapping[Node, list[Reason]]) -> str:
    lines = [f'  "{node.name}" ({node.op}): {reason}' for node, each in reasons.items() for reason in each]
    more = [f"  and {len(lines) - MAX_LISTED} more"] if len(lines) > MAX_LISTED else []
    return "\n".join([f"nothing in this model can run on the NPU of {target.name}", *lines[:MAX_LISTED], *more])
