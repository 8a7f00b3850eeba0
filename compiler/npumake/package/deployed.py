"""Has a vendor's toolchain compile the quantized body, and makes a package of its files and the CPU segments."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from npumake.config.figures import FigureSource, sources_of
from npumake.config.schemes import schemes_for
from npumake.config.settings import Settings
from npumake.errors import warn
from npumake.graph.entry_points import MAIN, Device
from npumake.graph.mblt import LayerAccount, Mblt, Segment
from npumake.graph.model import Node
from npumake.lowering.constraints import CONVERSIONS
from npumake.package.contents import Figures, Package
from npumake.package.model_json import MODEL_JSON, model_json
from npumake.package.outline import entry_point_of, interface_of, package_of, packaged_segments
from npumake.package.segments import NpuSegment, graph_of
from npumake.package.stored_graph import StoredGraph
from npumake.partition.host_time import host_latency_ms
from npumake.partition.review import fall_warnings
from npumake.partition.workload import Workload, workload
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.segments import segment_graphs
from npumake.toolchains.device import Deployment, DeviceJob, ProgramFiles, VendorEstimate
from npumake.toolchains.installed import tool_versions
from npumake.toolchains.registry import toolchain_of


def device_job(mblt: Mblt, body: PerTensorGraph) -> DeviceJob:
    """What the package runs, with `body` as its NPU segments. Without offload that is the body alone."""
    bodies = iter(segment_graphs(body, mblt))
    segments = [next(bodies) if each.device == Device.NPU else graph_of(mblt, each) for each in packaged_segments(mblt)]
    return DeviceJob(mblt.target, segments, *interface_of(mblt))


def assemble_deployed(
    mblt: Mblt, body: PerTensorGraph, statistics: Statistics, settings: Settings, provenance: Mapping[str, Any]
) -> Package:
    (scheme,) = schemes_for(settings.scheme, mblt.target)
    versions, job = tool_versions(mblt.target), device_job(mblt, body)
    deployment: Deployment = toolchain_of(mblt.target).emit(job)
    mblt = replace(mblt, accounts=_accounts(mblt, body, deployment.accounts))
    for warning in fall_warnings(mblt):
        warn(warning)
    files = {**deployment.files, MODEL_JSON: model_json(mblt, job, deployment.steps, settings, versions)}
    segments = []
    for index, each in enumerate(mblt.bodies):
        inputs, outputs = ([tensor.name for tensor in side] for side in (each.inputs, each.outputs))
        grids = {name: body.grids[name] for name in inputs if name in body.grids}
        accounts = {node.name: mblt.accounts[node.name] for node in each.nodes if node.name in mblt.accounts}
        programs = {scheme.name: ProgramFiles(files, inputs, outputs, index)}
        segments.append(
            NpuSegment(programs, accounts=accounts, input_grids=grids, first_nodes=_first_nodes(mblt, each))
        )
    figures = _figures(mblt, workload(mblt.graph, statistics.work), deployment.estimate)
    entry_points = {MAIN: entry_point_of(mblt, segments, {scheme.name: figures})}
    return package_of(mblt, entry_points, statistics.pixels, settings, {**provenance, "tools": versions})


def _first_nodes(mblt: Mblt, body: Segment) -> StoredGraph:
    """The body's nodes that read its inputs, at once or through conversions. Their large constants are left out."""
    reached, nodes = set(body.inputs), []
    for node in body.nodes:
        if reached.intersection(node.operands):
            nodes.append(node)
            reached.update(node.outputs if node.op in CONVERSIONS else ())
    part = mblt.graph.extract(nodes, body.inputs, [])
    small = [each for each in part.proto.graph.initializer if each.name not in part.weights]
    part.proto.graph.ClearField("initializer")
    part.proto.graph.initializer.extend(small)
    return StoredGraph(part.proto.SerializeToString(), {})


def _accounts(mblt: Mblt, body: PerTensorGraph, given: Mapping[str, LayerAccount]) -> dict[str, LayerAccount]:
    """An account for every node of the body. One that was folded away has that of the neighbour which took it in."""
    in_float = {body.sources.get(node.name) for node in body.graph.nodes if body.bits(node) is None}
    found: dict[Node, LayerAccount] = {
        node: replace(account, fell=account.device == Device.CPU or (account.is_float and node.name not in in_float))
        for node in mblt.body.nodes
        if (account := given.get(node.name))
    }
    for nodes, neighbours in ((mblt.body.nodes, mblt.graph.parents), (mblt.body.nodes[::-1], mblt.graph.children)):
        for node in nodes:
            if node not in found and (known := [found[each] for each in neighbours(node) if each in found]):
                found[node] = known[0]
    return {node.name: found[node] for node in mblt.body.nodes if node in found}


def _figures(mblt: Mblt, counted: Workload, estimate: VendorEstimate) -> Figures:
    fallen = len(mblt.body.nodes) - len(mblt.npu_nodes)
    timing: dict[str, Any] = asdict(estimate) | {"roofline_cycles": None}
    timing["npu_latency_ms"], host_ms = estimate.latency_ms, host_latency_ms(mblt, counted)
    is_whole = estimate.latency_ms is not None and host_ms is not None and not fallen
    timing["latency_ms"] = timing["npu_latency_ms"] + host_ms if is_whole else None
    sources = sources_of(timing, FigureSource.PARTIAL if fallen else FigureSource.VENDOR)
    if is_whole and host_ms:
        sources["latency_ms"] = FigureSource.VENDOR_AND_MODEL
    reasons = [counted.unknown_reason]
    if FigureSource.PARTIAL in sources.values():
        reasons.append(f"the vendor's estimate for {mblt.target.name} leaves out {fallen} node(s) that fell to the CPU")
    narrow = [node for node in mblt.npu_nodes if (own := mblt.accounts.get(node.name)) and own.precision == "int8"]
    on_npu = counted.macs(mblt.npu_nodes)
    return Figures(
        macs=counted.macs(mblt.graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        int8_mac_share=(counted.macs(narrow) or 0) / on_npu if on_npu else len(narrow) / max(len(mblt.npu_nodes), 1),
        sources=sources,
        unknown_reason="; ".join(filter(None, reasons)) or None,
        **timing,
    )
