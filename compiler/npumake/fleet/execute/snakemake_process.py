"""Snakemake, tied to the build that started it:

    python -m npumake.fleet.execute.snakemake_process LIFELINE WARM_RUN ARGUMENT...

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
from contextlib import contextmanager, nullcontext, suppress

from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.execute.snakemake_options import Scheduling

GRACE_SECONDS = 3
"""How long jobs have to tidy up after an interrupt."""
CLUSTER_GRACE_SECONDS = 120
"""How long Snakemake has to cancel the jobs that it submitted."""


@contextmanager
def snakemake(run: JobFolder, scheduling: Scheduling) -> Iterator[subprocess.Popen[bytes]]:
    theirs, ours = os.pipe()
    warm = run.name if scheduling.is_plain else ""
    command = [sys.executable, "-P", "-m", __name__, str(theirs), warm, *scheduling.arguments(run)]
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
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGINT)
    time.sleep(grace)
    os.killpg(os.getpid(), signal.SIGKILL)


def _main(lifeline: str, warm: str, *arguments: str) -> None:
    from npumake.fleet.execute.fork_server import warm_workers

    gc.set_threshold(50_000)  # As the command does.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it ignored.
    with warm_workers(JobFolder(warm)) if warm else nullcontext():
        grace = GRACE_SECONDS if warm else CLUSTER_GRACE_SECONDS
        threading.Thread(target=_stop_with, args=[int(lifeline), grace], daemon=True).start()
        sys.argv = ["snakemake", *arguments]
        with suppress(SystemExit):  # The outcomes that the steps leave say how the build went.
            runpy.run_module("snakemake", run_name="__main__")
    if warm:
        sys.stdout.flush()
        os._exit(0)  # Else Python waits a second for a timer that Snakemake has left running.


if __name__ == "__main__":
    _main(*sys.argv[1:])
