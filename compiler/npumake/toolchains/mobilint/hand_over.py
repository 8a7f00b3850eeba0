"""The vendor step: lays out a model, samples and a config in one folder, and runs the vendor's `compile` there."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from npumake.config.data import Data
from npumake.config.settings import Body, Settings
from npumake.config.target import Target
from npumake.data.arrays import Input, input_of
from npumake.data.samples import Reader
from npumake.data.sequences import FloatCalls
from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.files import write_json
from npumake.frontends.source.source import Source
from npumake.graph.bundled_preprocessing import with_bundled_preprocessing
from npumake.graph.model import Graph
from npumake.graph.session import Session
from npumake.graph.storage import load_graph, save_graph, sidecars
from npumake.lowering.source_ranges import source_ranges
from npumake.numerics import Array
from npumake.partition.extract import body_alone
from npumake.partition.place import place
from npumake.toolchains.registry import toolchain_of

FOLDER = "{folder}"
LOG_LINES = 20
_BODY = "model/body.onnx"
_READ_BY_THE_VENDOR = ("onnx", "tf", "tflite", "torchscript")


@dataclass(frozen=True)
class VendorCompiler:
    """How to run the vendor's compiler, and what it is told."""

    command: Sequence[str]
    """Up to the word `compile`."""
    version: str
    config: Mapping[str, Any]
    withheld: Sequence[str]
    """The settings that its config cannot hold."""


@dataclass(frozen=True)
class HandOver:
    compiler: VendorCompiler
    target: Target
    graph_file: Path
    source: Source | None
    """What the graph was imported from, unless a script made it."""
    settings: Settings
    calibration: Data | None
    output: Path


@dataclass(frozen=True)
class VendorPackage:
    version: str
    bytes: int
    opaque: bool = True


def hand_over(job: HandOver) -> VendorPackage:
    """Runs the vendor's compiler in a scratch folder.

    Paths are relative to it, so a container may mount it anywhere.
    """
    vendor, settings, data, output = job.compiler, job.settings, job.calibration, job.output
    graph, offload, log = load_graph(job.graph_file), bool(vendor.config["cpuOffload"]), output.with_suffix(".log")
    if data is None and not ((ranges := source_ranges(graph)) and not ranges.shortfall):
        raise ConfigError(
            "no calibration data were given, and the model needs some\n  add  calibration: {data: FOLDER}"
        )
    body = None if offload else _cut_body(graph, job.target, settings, has_samples=data is not None)
    with TemporaryDirectory(dir=output.parent, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        write_json(folder / "config.json", vendor.config)
        if body:
            (folder / "model").mkdir()
            save_graph(body, folder / _BODY)
        flags = ["--model", _BODY, "--backend", "onnx"] if body else _model_flags(job.source, job.graph_file, folder)
        if data:
            flags += ["--calib-data-path", _write_samples(graph, body, offload, settings, data, folder)]
        else:
            flags += ["--use-random-calib"]  # The vendor stops without one of the two, even where the model has scales.
        flags += ["--target-device", job.target.name, "--compile-config", "config.json", "--output", output.name]
        _run([*(word.replace(FOLDER, scratch) for word in vendor.command), "compile", *flags], folder, log)
        if not ((folder / output.name).is_file() and (folder / output.name).stat().st_size):
            raise NpumakeError(
                f"the vendor's compiler wrote no package{_tail(log)}\n  have a container mount {FOLDER} and work in it"
            )
        shutil.copyfile(folder / output.name, output)
    if vendor.withheld:
        warn(f"the vendor's compiler is not told {listing(vendor.withheld)}\n  give its own keys under vendor.config")
    warn(
        f"{output.name} is opaque: qb Compiler {vendor.version} made it, and npumake cannot run or check it\n"
        "  the figures and gates are those of npumake's own package"
    )
    return VendorPackage(vendor.version, output.stat().st_size)


def _cut_body(graph: Graph, target: Target, settings: Settings, has_samples: bool) -> Graph | None:
    """The NPU body as a model, or None where the vendor may be left to find it in the source.

    With the offload off, the vendor calibrates on the body's inputs. Its body may start elsewhere than npumake's, so
    samples that have been through a CPU head fit only a model that starts where they do.
    """
    mblt = place(graph, target, settings.replaced(cpu_offload=False), toolchain_of(target))
    has_head = not set(mblt.body.inputs) <= set(mblt.graph.inputs)
    return body_alone(mblt).graph if (has_head and has_samples) or settings.body != Body() else None


def _model_flags(source: Source | None, graph: Path, folder: Path) -> list[str]:
    """Copies in the model, and names it: the source, unless the manifest says more of it than the vendor can take."""
    if (
        source is None
        or source.backend not in _READ_BY_THE_VENDOR
        or source.inputs
        or source.outputs
        or source.signature
    ):
        source = Source("onnx", graph)
    copy = folder / "model" / source.path.name
    if source.path.is_dir():
        shutil.copytree(source.path, copy)
    else:
        for name in (source.path.name, *(sidecars(source.path) if source.backend == "onnx" else ())):
            (copy.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.path.parent / name, copy.parent / name)
    return ["--model", str(copy.relative_to(folder)), "--backend", source.backend]


def _write_samples(
    graph: Graph, body: Graph | None, offload: bool, settings: Settings, data: Data, folder: Path
) -> str:
    """Writes the inputs of `body`, or else of `graph`. Gives their folder or, for several inputs, their list."""
    reader, rows, shapes = Reader(graph, with_bundled_preprocessing(settings, graph.metadata)), [], []
    inputs = [input_of(body or graph, each) for each in (body or graph).inputs]
    if lost := sorted(reader.pixels.keys() - {each.name for each in inputs}):
        raise ConfigError(
            f"the normalize step is fused into {listing(lost)}, which only the CPU head reads\n"
            "  remove  fuse: true,  or set  cpu_offload: true"
        )
    computed = [graph.tensors[each.name] for each in inputs if graph.tensors[each.name] not in graph.inputs]
    head = Session(graph.exposing(computed)) if computed else None
    (folder / "calib").mkdir()
    for number, (_, call) in enumerate(FloatCalls(graph, reader).spread_over(reader.samples(data))):
        tensors = dict(call.tensors)
        tensors |= head.run(tensors) if head else {}
        tensors |= {name: pixels.levels(tensors[name]) for name, pixels in reader.pixels.items()}
        arrays = [tensors[each.name] if offload else _as_the_npu_reads(tensors[each.name], each) for each in inputs]
        rows.append([f"calib/{number:06}_{index}.npy" for index in range(len(arrays))])
        shapes = [list(array.shape) for array in arrays]
        for path, array in zip(rows[-1], arrays, strict=True):
            np.save(folder / path, np.asarray(array, order="C"))
    if len(inputs) == 1:
        return "calib"
    info = {"input names": [each.name for each in inputs], "input shapes": shapes}
    write_json(folder / "calib.json", {"info": info, "calib paths": rows})
    return "calib.json"


def _as_the_npu_reads(array: Array, wanted: Input) -> Array:
    """Lays out an image as the vendor's NPU body takes it: HWC, without a batch axis."""
    if array.ndim != 4:
        return array
    image = array if wanted.channels_last else np.moveaxis(array, 1, 3)
    return np.asarray(image[0] if len(image) == 1 else image)


def _run(command: list[str], folder: Path, log: Path) -> None:
    with log.open("wb") as stream:
        try:
            run = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=stream, stderr=subprocess.STDOUT)
        except OSError as error:
            raise NpumakeError(f"{command[0]}: cannot be run: {error.strerror}\n  check vendor.command") from error
    if run.returncode:
        raise NpumakeError(
            f"the vendor's compiler ended with status {run.returncode}{_tail(log)}\n"
            "  check vendor.command and vendor.config"
        )


def _tail(log: Path) -> str:
    return "".join(f"\n  | {line}" for line in log.read_text(errors="replace").splitlines()[-LOG_LINES:])
