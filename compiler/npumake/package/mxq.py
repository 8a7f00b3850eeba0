"""What an MXQ holds, and how each part is written."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from npumake.config.document import Document, Location
from npumake.config.preprocessing import PreprocessingStep, steps_from_data, steps_to_data
from npumake.config.schema import validate
from npumake.config.target import Target, target_from
from npumake.errors import ConfigError, NpumakeError, listing
from npumake.graph.interface import TensorType
from npumake.graph.language import LOGITS, TOKENS, Text
from npumake.lowering.network.layers import distinct
from npumake.lowering.network.pixels import Pixels
from npumake.package.annotation import Annotation
from npumake.package.consistency import faults
from npumake.package.container import Payload, array_at, read_container, write_container
from npumake.package.old_figures import from_version_1
from npumake.package.segment import Segment
from npumake.quantize.quantized_graph import QuantizedGraph
from npumake.toolchains.native.isa.binary import Binary, Port
from npumake.toolchains.native.isa.table import Region


@dataclass(frozen=True)
class Figures:
    """A figure that could not be worked out is None, and `unknown_reason` then says why."""

    macs: int | None
    npu_mac_share: float | None
    int8_mac_share: float
    cycles: int
    roofline_cycles: int
    latency_ms: float | None
    """The estimate for the whole model: the NPU's part, and the CPU's on the host that the target assumes."""
    npu_latency_ms: float
    dram_traffic_bytes: int
    unknown_reason: str | None = None


@dataclass(frozen=True)
class Schedule:
    body: Binary
    figures: Figures
    decode: "Schedule | None" = None
    """For a language model, whose `body` is the prefill: the program for one token."""


@dataclass(frozen=True)
class Language:
    text: Text
    cache_length: int
    prefill_chunk: int


@dataclass(frozen=True)
class Package:
    target: Target
    schedules: Mapping[str, Schedule]
    """By scheme. They share their constants, and the first is the one that runs."""
    cpu_offload: bool
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    fixed_inputs: Mapping[str, Any]
    preprocessing: list[PreprocessingStep]
    head: Segment | None
    tail: Segment | None
    annotation: Annotation
    provenance: Mapping[str, Any]
    pixel_inputs: Mapping[str, Pixels] = field(default_factory=dict)
    """The float inputs that may be given as uint8 pixels."""
    language: Language | None = None
    is_version_1: bool = False
    """Such a package knows no host, and took photos from 0 to 255 where its steps do not normalize them."""

    @property
    def scheme(self) -> str:
        return next(iter(self.schedules))

    @property
    def body(self) -> Binary:
        return self.schedules[self.scheme].body

    @property
    def figures(self) -> Figures:
        return self.schedules[self.scheme].figures

    def under(self, scheme: str | None) -> "Package":
        if scheme not in (None, *self.schedules):
            raise ConfigError(
                f'the package has no scheme "{scheme}", only {listing(self.schedules)}\n'
                "  build it with that scheme, or with  scheme: all"
            )
        return self if scheme is None else replace(self, schedules={scheme: self.schedules[scheme]})

    @property
    def interface(self) -> tuple[tuple[TensorType, ...], tuple[TensorType, ...]]:
        """What a caller gives and gets. For a language model, its programs' other inputs are the runtime's business."""
        if not self.language:
            return self.inputs, self.outputs
        vocabulary = (self.outputs[0].shape or [None])[-1]
        return (TensorType(TOKENS, "int64", [1, None]),), (TensorType(LOGITS, "float32", [1, None, vocabulary]),)

    def decoding(self) -> "Package":
        """A language model's, with the decode program in the place of the prefill."""
        if not (decode := self.schedules[self.scheme].decode):
            raise ConfigError("the package has no decode program\n  only a language model with a KV cache has one")
        return replace(self, schedules={self.scheme: decode})

    def quantized_graph(self) -> QuantizedGraph:
        if self.language:
            raise ConfigError(
                "a package with a KV cache has no QDQ form\n"
                "  for one pass of a fixed length, compile without the llm settings"
            )
        head, tail = ([part.graph()] if part else [] for part in (self.head, self.tail))
        return QuantizedGraph([*head, self.annotation.quantized_segment(self.body), *tail], self.inputs, self.outputs)

    @property
    def plugins(self) -> dict[str, list[str]]:
        """The names of the plugins that it needs to run, each with its operators."""
        needed = {op: name for part in (self.head, self.tail) if part for op, name in part.plugins.items()}
        return {name: sorted(op for op in needed if needed[op] == name) for name in sorted(set(needed.values()))}


_PLAIN = ("cpu_offload", "fixed_inputs", "provenance")
_NONSENSE = (
    ArithmeticError,
    AttributeError,
    DecodeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
)


def save_mxq(package: Package, path: Path) -> None:
    payload = Payload()
    first, *others = (_write_schedule(*each, payload) for each in package.schedules.items())
    first["body"]["constants"] = payload.add(package.body.constants)
    header = {name: getattr(package, name) for name in _PLAIN} | {
        "target": asdict(package.target),
        "preprocessing": steps_to_data(package.preprocessing),
        **first,
        "other_schemes": others,
        "language": package.language and asdict(package.language),
        "inputs": [asdict(each) for each in package.inputs],
        "outputs": [asdict(each) for each in package.outputs],
        "pixel_inputs": {name: asdict(each) for name, each in package.pixel_inputs.items()},
        "head": package.head and package.head.write(payload),
        "tail": package.tail and package.tail.write(payload),
        "annotation": package.annotation.write(payload),
    }
    write_container(path, header, payload)


def _write_schedule(scheme: str, schedule: Schedule, payload: Payload) -> dict[str, Any]:
    body = schedule.body
    written = {
        "code": payload.add(body.code),
        "dram_bytes": body.dram_bytes,
        "inputs": [_write_port(port, payload) for port in body.inputs],
        "outputs": [_write_port(port, payload) for port in body.outputs],
        "labels": body.labels,
    }
    return {
        "scheme": scheme,
        "figures": asdict(schedule.figures),
        "body": written,
        "decode": schedule.decode and _write_schedule(scheme, schedule.decode, payload),
    }


def load_mxq(path: Path) -> Package:
    try:
        header, payload = read_container(path)
        validate(Document(header, {(): Location(path, 1)}), "mxq")
        package = _read(header, payload)
        if fault := next(faults(package), None):
            raise _damaged(path, fault)
    except (ConfigError, *_NONSENSE) as error:
        raise _damaged(path, "its header is wrong") from error
    return package


def _damaged(path: Path, why: str) -> NpumakeError:
    return NpumakeError(f"{path}: this MXQ file is damaged: {why}\n  copy or build it again")


def _read(header: dict[str, Any], payload: memoryview) -> Package:
    constants, schedules = (
        array_at(payload, header["body"]["constants"]).tobytes(),
        [header, *header.get("other_schemes", ())],
    )
    head, tail = (header[part] and Segment.read(header[part], payload) for part in ("head", "tail"))
    if is_version_1 := "npu_latency_ms" not in header["figures"]:
        for entry in filter(None, [*schedules, *(each.get("decode") for each in schedules)]):
            entry["figures"] = from_version_1(entry["figures"], [*filter(None, [head, tail])], header["cpu_offload"])
    return Package(
        target=target_from(header["target"]),
        schedules={each["scheme"]: _read_schedule(each, constants, payload) for each in schedules},
        inputs=tuple(TensorType(**each) for each in header["inputs"]),
        outputs=tuple(TensorType(**each) for each in header["outputs"]),
        pixel_inputs={name: Pixels(**each) for name, each in header.get("pixel_inputs", {}).items()},
        language=header.get("language")
        and Language(**header["language"] | {"text": Text(**header["language"]["text"])}),
        preprocessing=steps_from_data(header["preprocessing"]),
        head=head,
        tail=tail,
        is_version_1=is_version_1,
        annotation=Annotation.read(header["annotation"], payload),
        **{name: header[name] for name in _PLAIN},
    )


def _read_schedule(entry: dict[str, Any], constants: bytes, payload: memoryview) -> Schedule:
    body = entry["body"]
    binary = Binary(
        code=array_at(payload, body["code"]).tobytes(),
        constants=constants,
        dram_bytes=body["dram_bytes"],
        inputs=tuple(_read_port(port, payload) for port in body["inputs"]),
        outputs=tuple(_read_port(port, payload) for port in body["outputs"]),
        labels=tuple((index, node) for index, node in body["labels"]),
    )
    return Schedule(
        binary, Figures(**entry["figures"]), entry.get("decode") and _read_schedule(entry["decode"], constants, payload)
    )


def _write_port(port: Port, payload: Payload) -> dict[str, Any]:
    """Scales that change along several axes repeat themselves, so only the distinct slices are written."""
    pairs = np.stack([port.scale, port.zero_point], axis=-1).astype(np.float32)
    picks = []
    for axis in range(pairs.ndim - 1):
        firsts, which = distinct(pairs, axis)
        pairs = pairs.take(firsts, axis)
        picks.append(payload.add(np.array(which, np.uint32)))
    return {
        "name": port.name,
        "region": port.region._asdict(),
        "quantization": payload.add(pairs),
        "picks": picks,
    }


def _read_port(entry: dict[str, Any], payload: memoryview) -> Port:
    pairs = array_at(payload, entry["quantization"])
    for axis, pick in enumerate(entry["picks"]):
        pairs = pairs.take(array_at(payload, pick), axis)
    return Port(entry["name"], Region.of_fields(**entry["region"]), pairs[..., 0].copy(), pairs[..., 1].copy())
