"""Finds the nodes of an already quantized model that stay on the CPU: its integer interface, and those unscaled."""

from collections.abc import Mapping, Sequence

from npumake.graph.mblt import Reason, ReasonKind
from npumake.graph.model import Graph, Node
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.encodings import encoding_of, integers_of
from npumake.lowering.source_ranges import source_ranges

_PAIRED = "a QuantizeLinear, read only by a DequantizeLinear with the same scale"
_NO_SCALE = Reason(
    "no scale",
    "the quantized source gives none for what it reads or writes",
    "a scale, or a range that follows from one",
    "nothing: it is cheap on the CPU",
    kind=ReasonKind.CHOICE,
)


def unscaled_nodes(graph: Graph) -> dict[Node, Reason]:
    """Find the nodes for which a quantized source gives no scale. There are none if it is calibrated anyway."""
    ranges = source_ranges(graph)
    return dict.fromkeys(ranges.unranged, _NO_SCALE) if ranges and not ranges.shortfall else {}


def unpaired_conversions(graph: Graph, reasons: Mapping[Node, Sequence[Reason]]) -> dict[Node, Reason]:
    """Find the QuantizeLinear and DequantizeLinear nodes that must stay on the CPU. A pair is placed together."""
    found = {}
    for node in (each for each in graph.nodes if each.op in CONVERSIONS and not reasons[each]):
        stored = integers_of(node)
        pair = [each for each in (graph.producer.get(stored), *graph.consumers[stored]) if each]
        if stored in graph.inputs or stored in graph.outputs:
            actual = f'it converts the model\'s {stored.dtype} "{stored.name}"'
            remedy = "nothing: the NPU holds the same integers"
            found[node] = Reason("integer interface", actual, _PAIRED, remedy, kind=ReasonKind.CHOICE)
        elif tuple(each.op for each in pair) != CONVERSIONS or len({encoding_of(each) for each in pair}) > 1:
            remedy = "compute on real numbers, between such pairs"
            found[node] = Reason("pair", f'"{stored.name}" is used in another way', _PAIRED, remedy)
        elif refusals := [reason for each in pair for reason in reasons[each]]:
            found[node] = refusals[0]
    return found
