"""Snakemake, tied to the build that started it:

    python -m npumake.fleet.execute.snakemake_process LIFELINE local RUN CORES
    python -m npumake.fleet.execute.snakemake_process LIFELINE command ARGUMENT...

The lifeline is a pipe that the build holds open. However the build ends, SIGKILL included, the pipe closes, and
Snakemake and its jobs stop. They are a process group of their own, so that one signal reaches them and nothing else.
"""

import gc
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.execute.snakemake_options import Scheduling

GRACE_SECONDS = 3
"""How long jobs have to tidy up after an interrupt."""
CLUSTER_GRACE_SECONDS = 120
"""How long Snakemake has to cancel the jobs that it submitted."""


@contextmanager
def snakemake(run: JobFolder, scheduling: Scheduling) -> Iterator[subprocess.Popen[bytes]]:
    theirs, ours = os.pipe()
    how = ["local", run.name, str(scheduling.width)] if scheduling.is_plain else ["command", *scheduling.arguments(run)]
    command = [sys.executable, "-P", "-m", __name__, str(theirs), *how]
    # A profile that is meant for the user's own workflows must not send these jobs elsewhere.
    environment = {name: value for name, value in os.environ.items() if name != "SNAKEMAKE_PROFILE"}
    with run.log.open("wb") as out:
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


def _stop_with(lifeline: int, grace: float) -> None:
    """Have a thread end this process group when the lifeline closes."""

    def stop() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGINT)
        time.sleep(grace)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=stop, daemon=True).start()


def _run_with_warm_workers(lifeline: int, name: str, cores: str) -> None:
    from npumake.fleet.execute.fork_server import warm_workers
    from npumake.fleet.execute.local_snakemake import run_locally

    with warm_workers(run := JobFolder(name)):
        _stop_with(lifeline, GRACE_SECONDS)
        run_locally(run, int(cores))
    sys.stdout.flush()
    os._exit(0)  # Else Python waits a second for a timer that Snakemake has left running.


def _run_the_command(lifeline: int, *arguments: str) -> None:
    _stop_with(lifeline, CLUSTER_GRACE_SECONDS)
    sys.argv = ["snakemake", *arguments]
    with suppress(SystemExit):
        runpy.run_module("snakemake", run_name="__main__")


def _main(lifeline: str, how: str, *arguments: str) -> None:
    """The outcomes that the steps leave say how the build went, and the exit status does not."""
    gc.set_threshold(50_000)  # As the command does.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it ignored.
    (_run_with_warm_workers if how == "local" else _run_the_command)(int(lifeline), *arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
