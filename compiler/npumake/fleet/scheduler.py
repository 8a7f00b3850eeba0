"""Snakemake, tied to the build that started it:  python -m npumake.fleet.scheduler LIFELINE ARGUMENT...

The lifeline is a pipe that the build holds open. However the build ends, SIGKILL included, the pipe closes, and
Snakemake and its jobs stop. They are a process group of their own, so that one signal reaches them and nothing else.
"""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

GRACE_SECONDS = 3
"""How long jobs have to tidy up after an interrupt."""


@contextmanager
def snakemake(arguments: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    theirs, ours = os.pipe()
    command = [sys.executable, "-P", "-m", __name__, str(theirs), *arguments]
    # A profile that is meant for the user's own workflows must not send these jobs elsewhere.
    environment = {name: value for name, value in os.environ.items() if name != "SNAKEMAKE_PROFILE"}
    with log.open("wb") as out:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            env=environment,
            pass_fds=[theirs],
            process_group=0,
        )
    os.close(theirs)
    try:
        yield process
    finally:
        os.close(ours)
        process.wait()


def _stop_with(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _main(lifeline: str, *arguments: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it ignored.
    threading.Thread(target=_stop_with, args=[int(lifeline)], daemon=True).start()
    sys.argv = ["snakemake", *arguments]
    runpy.run_module("snakemake", run_name="__main__")


if __name__ == "__main__":
    _main(*sys.argv[1:])
