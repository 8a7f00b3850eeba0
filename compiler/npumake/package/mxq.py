"""Writes a package as an MXQ file, and reads one back."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from npumake.config.document import Document, Location
from npumake.config.figures import SOURCED, FigureSource
from npumake.config.preprocessing import steps_from_data, steps_to_data
from npumake.config.schema import validate
from npumake.config.target import target_from
from npumake.errors import ConfigError, NpumakeError
from npumake.graph.alphabet import Alphabet
from npumake.graph.any_length import AnyLength
from npumake.graph.entry_points import Device, state_from
from npumake.graph.interface import TensorType
from npumake.graph.language import Text
from npumake.graph.mblt import LayerAccount, Reason
from npumake.lowering.network.layers import distinct
from npumake.lowering.network.pixels import Pixels
from npumake.package.annotation import Annotation
from npumake.package.consistency import faults
from npumake.package.container import Payload, array_at, read_container, write_container
from npumake.package.contents import EntryPoint, Figures, Package
from npumake.package.mxq_version_1 import migrated
from npumake.package.segments import CpuSegment, NpuSegment, PackageSegment
from npumake.package.stored_graph import StoredGraph
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.native.isa.binary import Binary, Port
from npumake.toolchains.native.isa.table import Region

_PLAIN = ("cpu_offload", "fixed_inputs", "provenance", "lacks_cpu_head", "unscaled_photos", "estimates_host")
"""The package's fields that are JSON as they stand."""
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    DecodeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
)
"""What reading a header that is wrong behind a right checksum may raise."""

Json = dict[str, Any]


def save_mxq(package: Package, path: Path) -> None:
    payload, segments = Payload(), package.segments
    header = {name: getattr(package, name) for name in _PLAIN} | {
        "target": asdict(package.target),
        "preprocessing": steps_to_data(package.preprocessing),
        "schemes": package.schemes,
        "segments": [_write_segment(each, package.schemes, payload) for each in segments],
        "entry_points": [
            {
                "name": name,
                "inputs": [asdict(each) for each in entry.inputs],
                "outputs": [asdict(each) for each in entry.outputs],
                "segments": [segments.index(each) for each in entry.segments],
                "figures": {scheme: asdict(entry.figures[scheme]) for scheme in package.schemes},
            }
            for name, entry in package.entry_points.items()
        ],
        "state": [asdict(each) for each in package.state],
        "language": package.language and asdict(package.language),
        "decoder": package.decoder,
        "alphabet": package.alphabet and package.alphabet.symbols,
        "pixel_inputs": {name: asdict(each) for name, each in package.pixel_inputs.items()},
        "kept_on_cpu": {name: asdict(each) for name, each in package.kept_on_cpu.items()},
    }
    header |= {"any_length": asdict(package.any_length)} if package.any_length else {}
    write_container(path, header, payload)


def load_mxq(path: Path) -> Package:
    try:
        version, header, payload = read_container(path)
        header = migrated(header, payload) if version == 1 else header
        validate(Document(header, {(): Location(path, 1)}), "mxq")
        package = _read_package(header, payload)
        if fault := next(faults(package), None):
            raise _damaged(path, fault)
    except (ConfigError, *_MALFORMED) as error:
        raise _damaged(path, "its header is wrong") from error
    return package


def _damaged(path: Path, why: str) -> NpumakeError:
    return NpumakeError(f"{path}: this MXQ file is damaged: {why}\n  copy or build it again")


def _read_package(header: Json, payload: memoryview) -> Package:
    @cache
    def copied(offset: int, size: int) -> bytes:
        """Programs that share their constants get one copy of them."""
        return np.frombuffer(payload, np.uint8, size, offset).tobytes()

    def bytes_at(reference: Json) -> bytes:
        return copied(reference["offset"], array_at(payload, reference).nbytes)

    segments = [_read_segment(each, payload, bytes_at) for each in header["segments"]]
    return Package(
        target=target_from(header["target"]),
        schemes=tuple(header["schemes"]),
        entry_points={
            entry["name"]: EntryPoint(
                tuple(TensorType(**each) for each in entry["inputs"]),
                tuple(TensorType(**each) for each in entry["outputs"]),
                tuple(segments[index] for index in entry["segments"]),
                {scheme: _read_figures(entry["figures"][scheme]) for scheme in header["schemes"]},
            )
            for entry in header["entry_points"]
        },
        preprocessing=steps_from_data(header["preprocessing"]),
        state=tuple(map(state_from, header["state"])),
        language=None if header["language"] is None else Text(**header["language"]),
        decoder=header.get("decoder"),
        alphabet=Alphabet(header["alphabet"]) if header.get("alphabet") else None,
        any_length=AnyLength(**header["any_length"]) if "any_length" in header else None,
        pixel_inputs={name: Pixels(**each) for name, each in header["pixel_inputs"].items()},
        kept_on_cpu={name: Reason.from_json(each) for name, each in header["kept_on_cpu"].items()},
        **{name: header[name] for name in _PLAIN},
    )


def _read_figures(fields: Json) -> Figures:
    return replace(Figures(**fields), sources={name: FigureSource(fields["sources"][name]) for name in SOURCED})


def _write_segment(segment: PackageSegment, schemes: Sequence[str], payload: Payload) -> Json:
    if isinstance(segment, CpuSegment):
        return {"device": segment.device, **segment.write(payload), "plugins": segment.plugins}
    return {
        "device": segment.device,
        "programs": {scheme: _write_program(segment.programs[scheme], payload) for scheme in schemes},
        "annotation": segment.annotation and segment.annotation.write(payload),
        "accounts": {name: asdict(each) for name, each in segment.accounts.items()},
        "input_grids": {name: asdict(each) for name, each in segment.input_grids.items()},
        "first_nodes": segment.first_nodes and segment.first_nodes.write(payload),
    }


def _read_segment(entry: Json, payload: memoryview, bytes_at: Callable[[Json], bytes]) -> PackageSegment:
    if entry["device"] == Device.CPU:
        return replace(CpuSegment.read(entry, payload), plugins=entry["plugins"])
    programs = {scheme: _read_program(each, payload, bytes_at) for scheme, each in entry["programs"].items()}
    return NpuSegment(
        programs,
        None if entry["annotation"] is None else Annotation.read(entry["annotation"], payload),
        {name: LayerAccount.from_json(each) for name, each in entry["accounts"].items()},
        {name: Grid(**each) for name, each in entry["input_grids"].items()},
        StoredGraph.read(entry["first_nodes"], payload) if entry.get("first_nodes") is not None else None,
    )


def _write_program(program: Binary | ProgramFiles, payload: Payload) -> Json:
    if isinstance(program, ProgramFiles):
        files = {name: payload.add(program.files[name]) for name in sorted(program.files)}
        return {
            "format": "files",
            "files": files,
            "inputs": program.inputs,
            "outputs": program.outputs,
            "index": program.index,
        }
    return {
        "format": "native",
        "code": payload.add(program.code),
        "constants": payload.add(program.constants),
        "dram_bytes": program.dram_bytes,
        "inputs": [_write_port(port, payload) for port in program.inputs],
        "outputs": [_write_port(port, payload) for port in program.outputs],
        "labels": program.labels,
    }


def _read_program(entry: Json, payload: memoryview, bytes_at: Callable[[Json], bytes]) -> Binary | ProgramFiles:
    if entry["format"] == "files":
        files = {name: bytes_at(each) for name, each in entry["files"].items()}
        return ProgramFiles(files, entry["inputs"], entry["outputs"], entry["index"])
    return Binary(
        code=bytes_at(entry["code"]),
        constants=bytes_at(entry["constants"]),
        dram_bytes=entry["dram_bytes"],
        inputs=tuple(_read_port(port, payload) for port in entry["inputs"]),
        outputs=tuple(_read_port(port, payload) for port in entry["outputs"]),
        labels=tuple((index, node) for index, node in entry["labels"]),
    )


def _write_port(port: Port, payload: Payload) -> Json:
    """Write a port. Scales that change along several axes repeat, so only their distinct slices are stored."""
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


def _read_port(entry: Json, payload: memoryview) -> Port:
    pairs = array_at(payload, entry["quantization"])
    for axis, pick in enumerate(entry["picks"]):
        pairs = pairs.take(array_at(payload, pick), axis)
    return Port(entry["name"], Region.of_fields(**entry["region"]), pairs[..., 0].copy(), pairs[..., 1].copy())
