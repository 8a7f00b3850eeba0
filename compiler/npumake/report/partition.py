"""A partition report in the terminal."""

from collections import defaultdict

from npumake.errors import listing
from npumake.graph.entry_points import Device
from npumake.graph.mblt import ReasonKind
from npumake.partition.report import NodeReport, PartitionReport, commonest_reasons
from npumake.partition.review import DetectorVerdict
from npumake.report.console import count_text, print_line, print_warning, shape_text, share_text
from npumake.report.device import precision_lines

MAX_NODES_SHOWN = 60
MAX_BLOCKERS_SHOWN = 8
MAX_SEGMENTS_SHOWN = 9
MAX_REASONS_SHOWN = 3


def segment_title(name: str) -> str:
    """A segment's name for a reader: "NPU body 2" for npu_body_2."""
    device, *rest = name.split("_")
    return " ".join([device.upper(), *rest])


def print_partition(report: PartitionReport, name: str, with_warnings: bool = True) -> None:
    macs = "an unknown share" if report.macs is None else share_text(report.npu_mac_share)
    weights = share_text(report.npu_weight_share)
    print_line(f"{name} on {report.target}: the NPU has {macs} of the MACs and {weights} of the weights", "bold")
    for count, reason, ops in commonest_reasons(report)[:MAX_REASONS_SHOWN]:
        print_line(f"{count:,} node(s) on the CPU ({listing(ops, most=4)}): {reason.rule}: {reason.actual}")
    for segment in report.segments[:MAX_SEGMENTS_SHOWN]:
        left_out = not report.cpu_offload and segment.device == Device.CPU
        note = "; offload is off, so the application must do this" if left_out else ""
        print_line(f"{segment_title(segment.name)}: {segment.nodes:,} node(s), {count_text(segment.macs)} MACs{note}")
        for side, tensors in (("input", segment.inputs), ("output", segment.outputs)):
            for tensor in tensors:
                print_line(f"  {side:7} {tensor} {shape_text(segment.shapes[tensor])}")
    if (more := len(report.segments) - MAX_SEGMENTS_SHOWN) > 0:
        print_line(f"and {more} more segments, which partition.json lists")
    if layers := {node.name: (node.device, node.precision) for node in report.nodes if node.precision}:
        print_line("The body's layers, by the vendor's compiler:", "bold")
        for line in precision_lines(layers):
            print_line(f"  {line}")
    _print_reasons([node for node in report.nodes if node.device == Device.CPU])
    _print_blockers(report)
    if report.detector:
        _print_detector(report.detector)
    for warning in report.warnings if with_warnings else ():
        print_warning(warning)


def _print_reasons(nodes: list[NodeReport]) -> None:
    """Stranded nodes are listed under the node that stranded them."""
    stranded: dict[tuple[str, str], list[str]] = defaultdict(list)
    own = []
    for node in nodes:
        if node.reasons and (first := node.reasons[0]).kind == ReasonKind.STRANDED:
            stranded[first.actual, first.remedy].append(f'"{node.name}"')
        else:
            own.append(node)
    if nodes:
        print_line("On the CPU:", "bold")
    for node in own[:MAX_NODES_SHOWN]:
        print_line(f'  "{node.name}" ({node.op})')
        for reason in node.reasons:
            print_line(f"    {reason.rule}: {reason.actual} (limit: {reason.limit})")
            print_line(f"      remedy: {reason.remedy}", "dim")
    for (why, _), names in list(stranded.items())[:MAX_NODES_SHOWN]:
        print_line(f"  {listing(names, most=5)}\n    stranded: {why}")
    if max(len(own), len(stranded)) > MAX_NODES_SHOWN:
        print_line("  and more: partition.json, or inspect --json, has every node")


def _print_blockers(report: PartitionReport) -> None:
    gains = [(each.macs_gained, f'"{each.name}" ({each.op})') for each in report.blockers]
    gains += [(e.macs_gained, f"all {e.nodes} {e.op} nodes") for e in report.blocking_operators if e.nodes > 1]
    if worthwhile := sorted((each for each in gains if each[0]), key=lambda each: -each[0]):
        print_line("Fixing these would bring the most onto the NPU:", "bold")
    for macs, what in worthwhile[:MAX_BLOCKERS_SHOWN]:
        share = f"+{share_text(macs / report.macs):>6} " if report.macs else ""
        print_line(f"  {share}({macs:,} MACs)  {what}")


def _print_detector(verdict: DetectorVerdict) -> None:
    print_line(f"It looks like a detector: {'; '.join(verdict.evidence)}", "bold")
    for part, inside in (("backbone", verdict.backbone_in_body), ("head", verdict.head_in_body)):
        print_line(f"  the {part} is {'' if inside else 'NOT '}wholly in the NPU body")
    if verdict.only_pre_and_postprocessing_outside:
        print_line("  what is outside is only preprocessing, decode and NMS")
    else:
        print_line(f"  parts of the network itself are outside: {listing(verdict.network_nodes_outside, most=5)}")
