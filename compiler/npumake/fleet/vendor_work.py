"""The vendor step: lays out a model, samples and a config in one folder, and runs the vendor's `compile` there."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.config.source import Source
from npumake.config.supplied import with_supplied
from npumake.data.arrays import Input
from npumake.data.samples import Reader
from npumake.errors import NpumakeError, listing, warn
from npumake.files import write_json
from npumake.graph.storage import load_graph, sidecars
from npumake.numerics import Array

FOLDER = "{folder}"
LOG_LINES = 20
_READ_BY_THE_VENDOR = ("onnx", "tf", "tflite", "torchscript")


def hand_over(
    arguments: Mapping[str, Any], graph: Path, settings: Settings, data: Data | None, output: Path
) -> dict[str, Any]:
    """Paths are relative to that folder, so a container may mount it anywhere."""
    vendor, log = arguments["vendor"], output.with_suffix(".log")
    with TemporaryDirectory(dir=output.parent, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        write_json(folder / "config.json", vendor["config"])
        flags = _model_flags(arguments, graph, folder)
        flags += ["--calib-data-path", _write_samples(graph, settings, data, folder)] if data else []
        flags += ["--target-device", vendor["target"], "--compile-config", "config.json", "--output", output.name]
        _run([*(word.replace(FOLDER, scratch) for word in vendor["command"]), "compile", *flags], folder, log)
        if not ((folder / output.name).is_file() and (folder / output.name).stat().st_size):
            raise NpumakeError(
                f"the vendor's compiler wrote no package{_tail(log)}\n  have a container mount {FOLDER} and work in it"
            )
        shutil.copyfile(folder / output.name, output)
    if vendor["withheld"]:
        warn(
            f"the vendor's compiler is not told {listing(vendor['withheld'])}\n  give its own keys under vendor.config"
        )
    warn(
        f"{output.name} is opaque: qb Compiler {vendor['version']} made it, and npumake cannot run or check it\n"
        "  the figures and gates are those of npumake's own package"
    )
    return {"vendor": {"opaque": True, "version": vendor["version"], "bytes": output.stat().st_size}}


def _model_flags(arguments: Mapping[str, Any], graph: Path, folder: Path) -> list[str]:
    """The source itself, unless the manifest says more of it than the vendor's command can."""
    source = Source.from_data(arguments["source"]) if "source" in arguments else None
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


def _write_samples(graph_file: Path, settings: Settings, data: Data, folder: Path) -> str:
    """Gives their folder or, for several inputs, their list."""
    graph = load_graph(graph_file)
    reader, rows, shapes = Reader(graph, with_supplied(settings, graph.metadata)), [], []
    (folder / "calib").mkdir()
    for number, sample in enumerate(reader.samples(data)):
        tensors = reader.prepare(sample).tensors
        tensors |= {name: pixels.levels(tensors[name]) for name, pixels in reader.pixels.items()}
        arrays = [_as_the_vendor_reads(tensors[each.name], each) for each in reader.inputs]
        rows.append([f"calib/{number:06}_{index}.npy" for index in range(len(arrays))])
        shapes = [list(array.shape) for array in arrays]
        for path, array in zip(rows[-1], arrays, strict=True):
            np.save(folder / path, array)
    if len(reader.inputs) == 1:
        return "calib"
    info = {"input names": [each.name for each in reader.inputs], "input shapes": shapes}
    write_json(folder / "calib.json", {"info": info, "calib paths": rows})
    return "calib.json"


def _as_the_vendor_reads(array: Array, wanted: Input) -> Array:
    """An image is HWC, without a batch axis."""
    if array.ndim != 4:
        return array
    image = array if wanted.channels_last else np.moveaxis(array, 1, 3)
    return np.ascontiguousarray(image[0] if len(image) == 1 else image)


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
