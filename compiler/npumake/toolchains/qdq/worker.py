"""Keeps a model loaded in a vendor's process, whose crash or hang is then an error with its log."""

import json
import os
import shutil
import signal
import subprocess
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from tempfile import mkdtemp

import numpy as np

from npumake.config.target import DeviceTarget
from npumake.graph.model import Graph
from npumake.graph.storage import save_graph
from npumake.numerics import Array
from npumake.toolchains.process import run_tool, tool_failure
from npumake.toolchains.qdq import serving
from npumake.toolchains.qdq.deployed import MODEL


@dataclass(frozen=True)
class VendorScript:
    """A script that drives a vendor's library. It finds model.onnx and request.json in its working folder."""

    tool: str
    """What users call the library."""
    python: Path
    file: Path
    target: DeviceTarget
    request: Mapping[str, object]
    environment: Mapping[str, str]

    def prepare(self, model: Graph, folder: Path) -> None:
        save_graph(model, folder / MODEL)
        (folder / "request.json").write_text(json.dumps(self.request), encoding="utf-8")
        # Run from here, the scripts' own folders cannot hide a module of the vendor's.
        shutil.copy(self.file, folder / "script.py")
        shutil.copy(serving.__file__, folder / "serving.py")

    def compile(self, model: Graph, folder: Path) -> str:
        """Run the script as a program, and return its log. It leaves its results in `folder`."""
        self.prepare(model, folder)
        return run_tool(self.tool, [self.python, "script.py"], folder, self.target, self.environment)


class Worker:
    """Runs a model, one call at a time. The process starts with the first call, and again after a failure."""

    def __init__(self, script: VendorScript, model: Graph) -> None:
        self._script, self._model, self._lock = script, model, threading.Lock()
        self._process: _Process | None = None

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            process, self._process = self._process or _Process(self._script, self._model), None
            results = process.run([inputs[tensor.name] for tensor in self._model.inputs])
            self._process = process
        pairs = zip(self._model.outputs, results, strict=True)
        return {tensor.name: result.astype(tensor.dtype).reshape(tensor.shape) for tensor, result in pairs}


class _Process:
    def __init__(self, script: VendorScript, model: Graph) -> None:
        self._script, self._folder = script, Path(mkdtemp(prefix="npumake-"))
        script.prepare(model, self._folder)
        self._answers, theirs = os.pipe()
        with (self._folder / "log").open("w") as log:
            self._child = subprocess.Popen(
                [script.python, "-u", "serving.py", "script.py", str(theirs)],
                bufsize=0,
                cwd=self._folder,
                env={**os.environ, **script.environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
                process_group=0,
            )
        os.close(theirs)
        self._stop = weakref.finalize(self, _stop, self._child, self._answers, self._folder, os.getpid())
        self._wait()

    def run(self, inputs: list[Array]) -> list[Array]:
        np.savez(self._folder / serving.INPUTS, *inputs)
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.write(b"\n")
        self._wait()
        with np.load(self._folder / serving.OUTPUTS) as results:
            return list(results.values())

    def _wait(self) -> None:
        target, status = self._script.target, None
        with DefaultSelector() as selector:
            selector.register(self._answers, EVENT_READ)
            has_spoken = selector.select(target.timeout_s)
        if has_spoken:
            if os.read(self._answers, 1):
                return
            with suppress(subprocess.TimeoutExpired):
                status = self._child.wait(target.timeout_s)
        log = (self._folder / "log").read_text(errors="replace")
        self._stop()
        raise tool_failure(self._script.tool, status, log, target)


def _stop(child: subprocess.Popen[bytes], answers: int, folder: Path, owner: int) -> None:
    if os.getpid() != owner:  # A forked process must leave its parent's worker alone.
        return
    with child, suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    os.close(answers)
    shutil.rmtree(folder, ignore_errors=True)
