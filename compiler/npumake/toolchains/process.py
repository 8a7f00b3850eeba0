"""Runs a vendor's tool in a process of its own, so that its crash or hang is an error with its log."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from npumake.config.target import DeviceTarget
from npumake.errors import NpumakeError

LINES_SHOWN = 25


def run_tool(
    tool: str, command: Sequence[str | Path], folder: Path, target: DeviceTarget, environment: Mapping[str, str] = {}
) -> str:
    """Run `command` in `folder`, and return all that it printed. `tool` is what users call it."""
    with TemporaryFile("w+", errors="replace") as log:
        # It stays in our process group, so that whatever stops a build stops the tool too.
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        try:
            ended = subprocess.run(
                command, cwd=folder, env={**os.environ, **environment}, timeout=target.timeout_s, **streams
            )
            status: int | None = ended.returncode
        except subprocess.TimeoutExpired:
            status = None
        log.seek(0)
        printed = log.read()
    if status != 0:
        raise tool_failure(tool, status, printed, target)
    return printed


def tool_failure(tool: str, status: int | None, log: str, target: DeviceTarget) -> NpumakeError:
    """The error for a tool that ended with `status`, or that was stopped for its time where that is None."""
    if status is None:
        what = f"did not finish in {target.timeout_s:g} s, and was stopped"
        remedy = "if the model is large, raise  timeout_s  in a copy of the target's file"
    else:
        what = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
        remedy = (
            "to keep the layer that it names on the CPU, end the body before it:  compile: {body: {outputs: [...]}}"
        )
    said = "".join(f"\n  | {line}" for line in log.strip().splitlines()[-LINES_SHOWN:])
    return NpumakeError(f"{target.name}: {tool} {what}{said}\n  {remedy}")
