"""The MBLT: an ONNX model whose metadata say where each node runs, and why."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from npumake.config.target import Target, target_from
from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_chunks, digest_file, mapped, replacing
from npumake.graph.entry_points import (
    DeclaredState,
    Device,
    KvCache,
    SegmentKind,
    segment_kinds,
    segment_names,
    state_from,
)
from npumake.graph.mblt_version_1 import migrated
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.storage import parse_model, proto_to_save, serialized, split_weights
from npumake.graph.wire import Chunks

VERSION = 2
PRODUCER = "npumake-mblt"


class ReasonKind(StrEnum):
    """Why a node is on the CPU, for code to test. The NPU could run the node in every case but the first."""

    UNSUPPORTED = "unsupported"
    STRANDED = "stranded"
    """Another node cuts it off from the NPU's segments."""
    DECODING = "decoding"
    """It decodes a detector's boxes, which stay in float."""
    WIDE_RANGE = "wide_range"
    """The calibration statistics show that integers would compute it badly."""
    CHOICE = "choice"
    """A setting keeps it there, or the NPU would gain nothing by it."""


@dataclass(frozen=True)
class Reason:
    """Why a node is on the CPU."""

    rule: str
    actual: str
    limit: str
    remedy: str
    blocked_by: str | None = None
    """For a node that the NPU could run: the node that keeps it off the NPU."""
    kind: ReasonKind = ReasonKind.UNSUPPORTED

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Reason":
        return cls(**{**fields, "kind": ReasonKind(fields["kind"])})

    def __str__(self) -> str:
        return f"{self.rule}: {self.actual} (limit: {self.limit}); {self.remedy}"


@dataclass(frozen=True)
class Placement:
    """Where one node runs, and why not on the NPU."""

    segment: int
    """An index into the MBLT's segments."""
    reasons: tuple[Reason, ...] = ()

    @property
    def is_supported(self) -> bool:
        """Whether the NPU could run the node, wherever it was placed."""
        return all(reason.kind != ReasonKind.UNSUPPORTED for reason in self.reasons)


@dataclass(frozen=True)
class LayerAccount:
    """Where and how a node of an NPU segment really runs, by the result of the vendor's compiler."""

    device: Device
    precision: str
    """int8, int16, float16 or float32."""
    why: str | None = None
    """For a node that is not on the NPU in integers: the cause, in the vendor's words where it gives any."""
    fell: bool = False
    """Whether it is on the CPU, or in float, against npumake's plan. A toolchain leaves this alone."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "LayerAccount":
        return cls(**{**fields, "device": Device(fields["device"])})

    @property
    def is_float(self) -> bool:
        return self.precision.startswith("float")


@dataclass(frozen=True)
class Segment:
    """Nodes that run together on one device."""

    name: str
    kind: SegmentKind
    device: Device
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Mblt:
    """A graph that is placed for a target."""

    graph: Graph
    target: Target
    settings: Mapping[str, Any]
    """What it was parsed with. `npumake quantize` starts from these."""
    entry_points: Mapping[str, Sequence[Device]]
    """By name, the device of each of its segments, in the order they run."""
    placements: Mapping[Node, Placement]
    state: tuple[DeclaredState, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """Where it came from. A build leaves it empty, so that a renamed model gives the same bytes."""
    accounts: Mapping[str, LayerAccount] = field(default_factory=dict)
    """Once a vendor's compiler has had the body: what it did with each of its nodes, by name."""

    @property
    def cpu_offload(self) -> bool:
        return bool(self.settings["cpu_offload"])

    @property
    def kv_cache(self) -> KvCache | None:
        return next((each for each in self.state if isinstance(each, KvCache)), None)

    @cached_property
    def kept_inputs(self) -> list[str]:
        """The tensors that stay in the NPU's memory from one call to the next."""
        return self.kv_cache.inputs + self.kv_cache.encoded if self.kv_cache else []

    @property
    def kept_on_cpu(self) -> dict[str, Reason]:
        """The nodes that the calibration statistics keep on the CPU, by name."""
        reasons = ((node.name, reason) for node, each in self.placements.items() for reason in each.reasons)
        return {name: reason for name, reason in reasons if reason.kind == ReasonKind.WIDE_RANGE}

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """Those of each entry point in turn. A segment may read what any earlier one wrote."""
        kinds = _kinds(self.entry_points)
        groups: list[list[Node]] = [[] for _ in kinds]
        for node in self.graph.nodes:
            groups[self.placements[node].segment].append(node)
        devices = [device for each in self.entry_points.values() for device in each]
        return tuple(
            Segment(name, kind, device, tuple(nodes), *self.graph.boundary(tuple(nodes)))
            for name, kind, device, nodes in zip(segment_names(kinds), kinds, devices, groups, strict=True)
        )

    def segment_of(self, node: Node) -> Segment:
        return self.segments[self.placements[node].segment]

    def device_of(self, node: Node) -> Device:
        """Where the node runs: by the vendor's account if there is one, and otherwise with its segment."""
        return (self.accounts.get(node.name) or self.segment_of(node)).device

    @property
    def npu_nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if self.device_of(node) == Device.NPU]

    @property
    def cpu_nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if self.device_of(node) == Device.CPU]

    @property
    def bodies(self) -> list[Segment]:
        """The NPU's segments, in the order they run."""
        return [each for each in self.segments if each.device == Device.NPU]

    def bodies_of(self, entry_point: str) -> list[Segment]:
        """The NPU's segments in one entry point."""
        return [self.segments[n] for n in self._places(entry_point) if self.segments[n].device == Device.NPU]

    def entered_at(self, entry_point: str) -> "Mblt":
        """One entry point as a model of its own, whose inputs include what it reads from earlier ones."""
        if len(self.entry_points) == 1:
            return self
        places = self._places(entry_point)
        nodes = [node for node in self.graph.nodes if self.placements[node].segment in places]
        graph, moved = self.graph.part(nodes), (self.placements[node] for node in nodes)
        placements = {n: replace(p, segment=p.segment - places.start) for n, p in zip(graph.nodes, moved, strict=True)}
        entry_points = {entry_point: self.entry_points[entry_point]}
        return replace(self, graph=graph, entry_points=entry_points, placements=placements)

    def _places(self, entry_point: str) -> range:
        """Where an entry point's segments lie among all."""
        counts, index = [*map(len, self.entry_points.values())], [*self.entry_points].index(entry_point)
        return range(sum(counts[:index]), sum(counts[: index + 1]))

    @cached_property
    def body(self) -> Segment:
        """All the NPU's segments as one, which is how they are quantized. Every segment's outputs are among its own."""
        nodes = tuple(node for each in self.bodies for node in each.nodes)
        outputs = {tensor: None for each in self.bodies for tensor in each.outputs}
        inputs = {tensor: None for each in self.bodies for tensor in each.inputs if tensor not in outputs}
        return replace(self.bodies[0], nodes=nodes, inputs=tuple(inputs), outputs=tuple(outputs))


def _kinds(entry_points: Mapping[str, Sequence[Device]]) -> list[SegmentKind]:
    return [kind for devices in entry_points.values() for kind in segment_kinds(devices)]


def save_mblt(mblt: Mblt, path: Path) -> None:
    proto = proto_to_save(mblt.graph, path)
    proto.producer_name = PRODUCER
    sidecar = {entry.value for t in proto.graph.initializer for entry in t.external_data if entry.key == "location"}
    header = {
        "version": VERSION,
        "target": asdict(mblt.target),
        "settings": mblt.settings,
        "entry_points": [{"name": name, "devices": devices} for name, devices in mblt.entry_points.items()],
        "state": [asdict(each) for each in mblt.state],
        "placements": [
            asdict(mblt.placements[node]) | {"segment": mblt.segment_of(node).name} for node in mblt.graph.nodes
        ],
        "sidecars": {name: digest_file(path.with_name(name)) for name in sidecar},
    } | ({"provenance": mblt.provenance} if mblt.provenance else {})
    if mblt.accounts:
        header["accounts"] = {name: asdict(each) for name, each in mblt.accounts.items()}
    proto.metadata_props.add(key="npumake.mblt", value=canonical_json(header).decode())
    chunks = serialized(proto, mblt.graph)
    with replacing(path) as file:
        file.writelines([*chunks, _trailer(chunks)])


def load_mblt(path: Path) -> Mblt:
    data = mapped(path)
    if not is_mblt(data):
        raise NpumakeError(f"{path}: is not an npumake MBLT file\n  make one from the model:  npumake parse")
    damaged = NpumakeError(f"{path}: this MBLT file is truncated or damaged\n  copy or build it again")
    try:
        proto, raw_data = parse_model(data, path)
        header = json.loads({entry.key: entry.value for entry in proto.metadata_props}["npumake.mblt"])
        newer = header["version"] > VERSION
    except (NpumakeError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    if newer:
        raise NpumakeError(
            f"{path}: is MBLT version {header['version']}, newer than this npumake reads ({VERSION})\n"
            "  upgrade npumake, or build the file again with this one"
        )
    length = len(data) - len(_trailer([]))
    if data[length:] != _trailer([data[:length]]):
        raise damaged
    kept = [entry for entry in proto.metadata_props if entry.key not in ("npumake.mblt", "npumake.sha256")]
    onnx.helper.set_metadata_props(proto, {entry.key: entry.value for entry in kept})
    graph = split_weights(proto, path, raw_data)
    if any(digest_file(path.with_name(name)) != digest for name, digest in header["sidecars"].items()):
        raise damaged
    try:
        return _read(graph, migrated(header) if header["version"] == 1 else header)
    except (KeyError, ValueError, TypeError) as error:
        raise damaged from error


def _read(graph: Graph, header: Mapping[str, Any]) -> Mblt:
    entry_points = {each["name"]: [*map(Device, each["devices"])] for each in header["entry_points"]}
    names = segment_names(_kinds(entry_points))
    placements = {
        node: Placement(names.index(entry["segment"]), tuple(map(Reason.from_json, entry["reasons"])))
        for node, entry in zip(graph.nodes, header["placements"], strict=True)
    }
    target, state = target_from(header["target"]), tuple(map(state_from, header["state"]))
    accounts = {name: LayerAccount.from_json(each) for name, each in header.get("accounts", {}).items()}
    provenance = header.get("provenance", {})
    return Mblt(graph, target, header["settings"], entry_points, placements, state, provenance, accounts)


def is_mblt(start: bytes | memoryview) -> bool:
    return PRODUCER.encode() in bytes(start[:32])


def _trailer(chunks: Chunks) -> bytes:
    """The checksum, as one more metadata entry: protobuf merges a message appended to another."""
    entry = onnx.StringStringEntryProto(key="npumake.sha256", value=digest_chunks(chunks).hex())
    return bytes(onnx.ModelProto(metadata_props=[entry]).SerializeToString())
