"""Runs npumake and its peers on a reference model, each as a whole process, and measures time and memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from npumake import api
from npumake.config.data import Evaluation
from npumake.data.samples import Reader
from npumake.evaluate.compare import chosen_samples
from npumake.graph.storage import load_graph
from peers import recent_enough, samples_in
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
        self._prepared = self._save(folder / "prepared", self.tensors(Evaluation(model.calibration)))
        # npumake reads a whole folder of photos itself. Other samples come prepared.
        self._photos = model.samples("calib").is_dir() and not model.calibrated
        self.calibration = model.samples("calib") if self._photos else self._prepared

    def tensors(self, samples: Evaluation) -> Iterator[dict[str, Any]]:
        return (self._reader.prepare(each).tensors for each in chosen_samples(self._reader, samples))

    def more_samples(self, count: int) -> Path:
        """A folder of evaluation samples to calibrate on, which repeat if there are too few."""
        folder = self.folder / f"more{count}"
        if folder.exists():
            return folder
        if not self._photos:
            return self._save(folder, islice(cycle(self.tensors(self.model.evaluation)), count))
        folder.mkdir()
        for number, photo in enumerate(islice(cycle(sorted(self.model.samples("eval").iterdir())), count)):
            (folder / f"{number:04}{photo.suffix}").symlink_to(photo)
        return folder

    def config(self, quantization: Mapping[str, Any]) -> dict[str, Any]:
        return {"preprocessing": self.model.preprocessing * self._photos, "quantization": quantization}

    def npumake(
        self,
        quantization: Mapping[str, Any],
        samples: Path | None = None,
        preset: str | None = None,
        target: str = TARGET,
    ) -> tuple[Path, Cost]:
        config, output = self.folder / "config.json", self.folder / "model.mxq"
        config.write_text(json.dumps(self.config(quantization)))
        options = {
            "--model": self.model.file,
            "--calib-data-path": samples or self.calibration,
            "--target-device": target,
            "--compile-config": config,
            "--output": output,
        } | ({"--config-preset": preset} if preset else {})
        return output, cost_of(["-m", "npumake", "compile", *(word for pair in options.items() for word in pair)])

    def peer(self, tool: str) -> tuple[Path, Cost]:
        model, output = recent_enough(self.model.file, self.folder), self.folder / f"{tool}.onnx"
        return output, cost_of([Path(__file__).with_name("peers.py"), tool, model, self._prepared, output])

    def rockchip(self, platform: str, samples: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """What Rockchip's simulator gives for the model as Rockchip's own quantizer makes it."""
        (folder := self.folder / "rockchip").mkdir()
        given = self._save(folder / "given", samples)
        command = [
            Path(__file__).with_name("rockchip_peer.py"),
            platform,
            self.model.file.absolute(),
            self._prepared,
            given,
        ]
        subprocess.run([os.environ["NPUMAKE_RKNN_PYTHON"], *command], cwd=folder, check=True, capture_output=True)
        names = [tensor.name for tensor in self.graph.outputs]
        return [dict(zip(names, each.values(), strict=True)) for each in samples_in(folder / "results")]

    @staticmethod
    def _save(folder: Path, samples: Iterable[Mapping[str, Any]]) -> Path:
        folder.mkdir()
        for number, tensors in enumerate(samples):
            np.savez(folder / f"{number:04}.npz", **tensors)
        return folder


def cost_of(arguments: Sequence[object], folder: Path | None = None) -> Cost:
    """With a store of its own in `folder`, and no remote cache."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NPUMAKE_")}
    start = time.perf_counter()
    command = [sys.executable, "-c", _METER, sys.executable, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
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
