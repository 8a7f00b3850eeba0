"""Places every node in the CPU head, the NPU body or the CPU tail, with the reasons."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Protocol

from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.errors import NpumakeError
from npumake.graph.mblt import Kind, Mblt, Placement, Reason
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.skeleton import describe_unknown
from npumake.lowering.registry import Fusion, fusions, macs_of, moves_data
from npumake.partition.bounds import check_bounds, out_of_bounds
from npumake.partition.conversions import unpaired_conversions, unscaled_nodes
from npumake.partition.convex import heaviest_body
from npumake.partition.decode import decode_nodes
from npumake.partition.fills import filled_nodes

MAX_LISTED = 50
MAX_SWITCH_SIZE = 16
_MASK = Reason("attention mask", "it prepares one", "values that can be calibrated", "nothing: it is cheap on the CPU")


class Constraints(Protocol):
    """What placement asks of a target's toolchain."""

    def rejections(self, node: Node, target: Target) -> list[Reason]: ...

    def fusion_rejections(self, fusion: Fusion, target: Target) -> list[Reason]: ...


def place(
    graph: Graph,
    target: Target,
    settings: Settings,
    constraints: Constraints,
    in_float: Mapping[str, Reason] | None = None,
) -> Mblt:
    """`in_float` names further nodes that must stay on the CPU."""
    reasons = {node: constraints.rejections(node, target) for node in graph.nodes}
    for node in graph.nodes if in_float else ():
        reasons[node] += [in_float[node.name]] if in_float and node.name in in_float else []
    # Named outputs say exactly where the body ends, so they overrule the search for decoding.
    decoding = decode_nodes(graph) if settings.body.float_decode and not settings.body.outputs else {}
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

    head = graph.ancestors(body) - body
    excluded = {node for node in graph.nodes if reasons[node]}
    blockers = _nearest(reversed(graph.nodes), graph.children, excluded, head)
    blockers |= _nearest(graph.nodes, graph.parents, excluded, set(graph.nodes) - body - head)
    placements = {}
    for node in graph.nodes:
        segment: Kind = "npu_body" if node in body else "cpu_head" if node in head else "cpu_tail"
        stranded = [] if node in body or reasons[node] else [_stranded(blockers.get(node), segment)]
        placements[node] = Placement(segment, tuple(reasons[node] + stranded))
    mblt = Mblt(graph, target, settings.to_data(), placements)
    check_bounds(settings.body, mblt.body.inputs, mblt.body.outputs)
    return mblt


def placed_again(mblt: Mblt, in_float: Mapping[str, Reason], constraints: Constraints) -> Mblt:
    """The MBLT with these nodes, by name, out of its body."""
    if not in_float:
        return mblt
    placed = place(mblt.graph, mblt.target, Settings.from_data(mblt.settings), constraints, in_float)
    return replace(mblt, placements=placed.placements)


def _judge_fusions(graph: Graph, target: Target, constraints: Constraints, reasons: dict[Node, list[Reason]]) -> None:
    """The parts of a normalization or a masked softmax would lose too much apart, so they stand or fall together."""
    for fusion in (each for each in fusions(graph) if not each.optional):
        refusals = reasons[fusion.nodes[-1]] or constraints.fusion_rejections(fusion, target)
        for node in fusion.nodes:
            reasons[node] += [reason for reason in refusals if reason not in reasons[node]]
        if fusion.mask_preparation and _MASK not in reasons[fusion.mask_preparation]:
            reasons[fusion.mask_preparation].append(_MASK)


def _branches_on_inputs(graph: Graph) -> dict[Node, Reason]:
    """Control flow that would fold away if the user fixed a few small inputs."""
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
    """Leaves out islands that would lose precision and save the CPU nothing."""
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


def _stranded(blocker: Node | None, segment: Kind) -> Reason:
    if blocker is None:
        return Reason("stranded", "it is not joined to the body, and has no MACs", "one body", "nothing: it is cheap")
    where = "before" if segment == "cpu_head" else "after"
    actual = f'it runs {where} "{blocker.name}" ({blocker.op}), which is on the CPU'
    return Reason(
        "stranded",
        actual,
        "one body, which no path leaves and re-enters",
        f'see "{blocker.name}"',
        blocker.name,
    )


def _nothing_runs(target: Target, reasons: Mapping[Node, list[Reason]]) -> str:
    lines = [f'  "{node.name}" ({node.op}): {reason}' for node, each in reasons.items() for reason in each]
    more = [f"  and {len(lines) - MAX_LISTED} more"] if len(lines) > MAX_LISTED else []
    return "\n".join([f"nothing in this model can run on the NPU of {target.name}", *lines[:MAX_LISTED], *more])
