"""Measures the time and the memory that a package's deployed files take on this machine."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.config.target import CpuTarget
from npumake.data.samples import Reader
from npumake.data.sequences import FloatCalls
from npumake.errors import listing
from npumake.evaluate import stopwatch
from npumake.files import read_json
from npumake.graph.bundled_preprocessing import with_bundled_preprocessing
from npumake.graph.model import Graph
from npumake.graph.session import Session, made_up_input
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.package.deploy_folder import write_deploy_folder
from npumake.toolchains.process import run_tool


@dataclass(frozen=True)
class Measurement:
    """What measured.json holds."""

    threads: int
    runs: int
    latency_ms: float
    """The fastest run. Other work on the machine can only add time."""
    median_latency_ms: float
    memory_bytes: int
    """How much the process's peak resident memory grew by loading and running the model."""


def obstacle(package: Package) -> str | None:
    """Why the deployed files cannot be timed, if they cannot."""
    if package.plugins:
        return f"onnxruntime alone cannot run the custom operators of {listing(package.plugins)}, so it was not timed"
    return None


def example_inputs(graph: Graph, package: Package, settings: Settings, data: Data | None) -> dict[str, Array]:
    """The package's inputs for one of the samples, or made-up ones. The time of a CPU tail may depend on them."""
    if data is None:
        tensors = made_up_input(graph)
    else:
        reader = Reader(graph, with_bundled_preprocessing(settings, graph.metadata))
        choice = reader.choose(data)
        tensors = dict(next(FloatCalls(graph, reader).of(choice.at(choice.order[:1])[0])).tensors)
    if after_head := [graph.tensors[each.name] for each in package.inputs if each.name not in tensors]:
        tensors |= Session(graph.exposing(after_head)).run(tensors)
    return {each.name: tensors[each.name] for each in package.inputs}


def measure(package: Package, inputs: Mapping[str, Array]) -> Measurement:
    """Run the deployed files in a process of their own, which has loaded nothing but onnxruntime."""
    target = CpuTarget.of(package.target)
    with TemporaryDirectory() as scratch:
        write_deploy_folder(package, folder := Path(scratch))
        np.savez(folder / stopwatch.INPUTS, np.array([*inputs]), *inputs.values())
        run_tool("onnxruntime", [sys.executable, "-P", stopwatch.__file__, str(target.threads)], folder, target)
        return Measurement(target.threads, **read_json(folder / stopwatch.RESULT))
