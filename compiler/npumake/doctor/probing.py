"""Runs the probe, and survives whatever happens to it."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence

from npumake.doctor import probe
from npumake.doctor.probe import MARK

TIME_LIMIT = 180
"""Seconds. TensorFlow can take a minute to load from a network disk."""


def failures(names: Sequence[str], python: str | None = None) -> dict[str, str]:
    """Why each name that does not load fails. One process tries them all, and a new one goes on after a crash.

    `python` is another environment's interpreter, to try them there.
    """
    found, left = dict[str, str](), list(names)
    while left:
        answers, ending = _run(left, python)
        found |= {name: error for name, error in zip(left, answers, strict=False) if error}
        left = left[len(answers) :]
        if left:
            found[left.pop(0)] = ending or f"it did not load within {TIME_LIMIT} s"
        if ending is None:
            break  # Those that follow are likely to import the one that hangs.
    return found


def _run(names: Sequence[str], python: str | None) -> tuple[list[str | None], str | None]:
    """The answers, and how the process ended: None if it had to be stopped."""
    start = [python, "-I", probe.__file__] if python else [sys.executable, "-m", probe.__name__]
    command = [*start, *names]
    try:
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired as stopped:
        return _answers(stopped.stdout or b""), None
    return _answers(run.stdout), _ending(run)


def _answers(printed: bytes) -> list[str | None]:
    """Read the probe's answers from its output, in which a start-up hook may have printed first."""
    return [
        json.loads(line.removeprefix(MARK))
        for line in printed.decode(errors="replace").split("\n")
        if line.startswith(MARK)
    ]


def _ending(run: subprocess.CompletedProcess[bytes]) -> str:
    if run.returncode == -signal.SIGILL:
        return "it crashes Python with an instruction that this CPU lacks"
    if run.returncode < 0:
        return f"it crashes Python ({signal.strsignal(-run.returncode)})"
    said = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"it ends Python with status {run.returncode}" + (f": {said:.240}" if said else "")
