"""The MBLT: an ONNX model whose metadata say where each node runs, and why."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import onnx

from npumake.config.target import Target, target_from
from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_file, read_bytes, replacing
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.storage import joined, parse_model, split_weights

VERSION = 2
PRODUCER = "npumake-mblt"

Kind = Literal["cpu_head", "npu_body", "cpu_tail"]
KINDS: tuple[Kind, ...] = ("cpu_head", "npu_body", "cpu_tail")
WIDE_RANGE = "wide range"
"""The rule of a node that the calibration statistics keep in float."""
CHOICES = (
    "stranded",
    "kept in float",
    WIDE_RANGE,
    "attention mask",
    "mask",
    "body.inputs",
    "body.outputs",
    "integer interface",
    "no scale",
)
"""The rules that keep a node on the CPU although the NPU could run it."""


@dataclass(frozen=True)
class Reason:
    """Why a node is on the CPU."""

    rule: str
    actual: str
    limit: str
    remedy: str
    blocked_by: str | None = None
    """For a node that the NPU could run: the node that keeps it out of the body."""

    def __str__(self) -> str:
        return f"{self.rule}: {self.actual} (limit: {self.limit}); {self.remedy}"


@dataclass(frozen=True)
class Placement:
    segment: Kind
    reasons: tuple[Reason, ...] = ()

    @property
    def is_supported(self) -> bool:
        """Whether the NPU could run the node, wherever it was placed."""
        return all(reason.rule in CHOICES for reason in self.reasons)


@dataclass(frozen=True)
class Segment:
    kind: Kind
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Mblt:
    graph: Graph
    target: Target
    settings: Mapping[str, Any]
    """What it was parsed with. `npumake quantize` starts from these."""
    placements: Mapping[Node, Placement]
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """Where it came from. A build leaves it empty, so that a renamed model gives the same bytes."""

    @property
    def cpu_offload(self) -> bool:
        return bool(self.settings["cpu_offload"])

    @property
    def in_float(self) -> dict[str, Reason]:
        """The nodes that the calibration statistics keep on the CPU, by name."""
        reasons = ((node.name, reason) for node, each in self.placements.items() for reason in each.reasons)
        return {name: reason for name, reason in reasons if reason.rule == WIDE_RANGE}

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """In the order they run. A segment may read what any earlier one wrote."""
        groups = {k: tuple(n for n in self.graph.nodes if self.placements[n].segment == k) for k in KINDS}
        return tuple(Segment(kind, nodes, *self.graph.boundary(nodes)) for kind, nodes in groups.items() if nodes)

    @property
    def body(self) -> Segment:
        return next(segment for segment in self.segments if segment.kind == "npu_body")


def save_mblt(mblt: Mblt, path: Path) -> None:
    proto = joined(mblt.graph, path)
    proto.producer_name = PRODUCER
    sidecar = {entry.value for t in proto.graph.initializer for entry in t.external_data if entry.key == "location"}
    header = {
        "version": VERSION,
        "target": asdict(mblt.target),
        "settings": mblt.settings,
        "placements": [asdict(mblt.placements[node]) for node in mblt.graph.nodes],
        "sidecars": {name: digest_file(path.with_name(name)) for name in sidecar},
    } | ({"provenance": mblt.provenance} if mblt.provenance else {})
    proto.metadata_props.add(key="npumake.mblt", value=canonical_json(header).decode())
    data = proto.SerializeToString()
    with replacing(path) as file:
        file.write(data)
        file.write(_trailer(data))


def load_mblt(path: Path) -> Mblt:
    data = read_bytes(path)
    if not is_mblt(data):
        raise NpumakeError(f"{path}: is not an npumake MBLT file\n  make one from the model:  npumake parse")
    damaged = NpumakeError(f"{path}: this MBLT file is truncated or damaged\n  copy or build it again")
    try:
        proto = parse_model(data, path)
        header = json.loads({entry.key: entry.value for entry in proto.metadata_props}["npumake.mblt"])
        newer = header["version"] > VERSION
    except (NpumakeError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    if newer:
        raise NpumakeError(
            f"{path}: is MBLT version {header['version']}, newer than this npumake reads ({VERSION})\n"
            "  upgrade npumake, or build the file again with this one"
        )
    length = len(data) - len(_trailer(b""))
    if data[length:] != _trailer(memoryview(data)[:length]):
        raise damaged
    kept = [entry for entry in proto.metadata_props if entry.key not in ("npumake.mblt", "npumake.sha256")]
    onnx.helper.set_metadata_props(proto, {entry.key: entry.value for entry in kept})
    graph = split_weights(proto, path)
    if any(digest_file(path.with_name(name)) != digest for name, digest in header["sidecars"].items()):
        raise damaged
    placements = {
        node: Placement(entry["segment"], tuple(Reason(**reason) for reason in entry["reasons"]))
        for node, entry in zip(graph.nodes, header["placements"], strict=True)
    }
    return Mblt(graph, target_from(header["target"]), header["settings"], placements, header.get("provenance", {}))


def is_mblt(start: bytes) -> bool:
    return PRODUCER.encode() in start[:32]


def _trailer(data: bytes | memoryview) -> bytes:
    """The checksum, as one more metadata entry: protobuf merges a message appended to another."""
    entry = onnx.StringStringEntryProto(key="npumake.sha256", value=hashlib.sha256(data).hexdigest())
    return bytes(onnx.ModelProto(metadata_props=[entry]).SerializeToString())
