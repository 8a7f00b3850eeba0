"""Runs npumake and its peers on a reference model, each as a whole process, and measures time and memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npumake import api
from npumake.config.data import Evaluation
from npumake.data.samples import Reader
from npumake.evaluate.compare import chosen_samples
from npumake.graph.storage import load_graph
from peers import recent_enough
from reference import Reference

TARGET = "aries-rb"
# A child starts with its parent's peak, so a small process goes between and reports its own child's.
_METER = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1)[2])"


@dataclass(frozen=True)
class Cost:
    seconds: float
    gib: float


class Bench:
    def __init__(self, model: Reference, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.settings = api.read_options(None, {"preprocessing": model.preprocessing}, None)
        self.graph = load_graph(model.file)
        self._reader = Reader(self.graph, self.settings)
        (folder / "prepared").mkdir()
        for number, tensors in enumerate(self.tensors(Evaluation(model.calibration))):
            np.savez(folder / "prepared" / f"{number:04}.npz", **tensors)

    def tensors(self, samples: Evaluation) -> Iterator[dict[str, Any]]:
        return (self._reader.prepare(each).tensors for each in chosen_samples(self._reader, samples))

    def npumake(self, quantization: Mapping[str, Any]) -> tuple[Path, Cost]:
        """It reads photos itself. Sentences come prepared, since the command cannot take only a file's first rows."""
        config, output, photos = self.folder / "config.json", self.folder / "model.mxq", self.model.data != "sst2"
        config.write_text(
            json.dumps({"preprocessing": self.model.preprocessing * photos, "quantization": quantization})
        )
        options = {
            "--model": self.model.file,
            "--calib-data-path": self.model.samples("calib") if photos else self.folder / "prepared",
            "--target-device": TARGET,
            "--compile-config": config,
            "--output": output,
        }
        return output, cost_of(["-m", "npumake", "compile", *(word for pair in options.items() for word in pair)])

    def peer(self, tool: str) -> tuple[Path, Cost]:
        model, output = recent_enough(self.model.file, self.folder), self.folder / f"{tool}.onnx"
        return output, cost_of([Path(__file__).with_name("peers.py"), tool, model, self.folder / "prepared", output])


def cost_of(arguments: Sequence[object]) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-c", _METER, sys.executable, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr[-3000:])
    return Cost(time.perf_counter() - start, int(run.stdout.split()[-1]) / 2**20)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def print_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    print(f"{len(os.sched_getaffinity(0))} cores of{next(s for s in lines if 'model name' in s).partition(':')[2]}")
