"""One job, as Snakemake runs it:  python -m npumake.fleet.execute.job SPEC THREADS

Its steps run in turn. Each leaves its own log and outcome, and one that fails or crashes does not stop the others.
"""

import os
import sys
from pathlib import Path

from npumake.fleet.execute import worker
from npumake.fleet.execute.job_files import JobOrder, StepOrder
from npumake.fleet.execute.job_folder import JobFolder


def main(spec_file: Path, threads: int) -> int:
    order, run = JobOrder.read(spec_file), JobFolder(spec_file.parents[1].name)
    ready = [
        step
        for step in order.steps
        if not run.has_succeeded(step.key) and all(map(run.has_succeeded, step.awaits))  # A job may be retried.
    ]
    if len(order.steps) > 1:
        _run_in_children(ready, run, threads)
    elif ready:
        worker.run_step(ready[0], run, threads)
    return 0 if order.hides_failures or run.has_succeeded(order.steps[0].key) else 1


def _run_in_children(steps: list[StepOrder], run: JobFolder, threads: int) -> None:
    """One child process runs all the steps. If it dies, another goes on after the step that it died in."""
    while steps:
        if (child := os.fork()) == 0:
            try:
                for step in steps:
                    _log_to(run.file("log", step.key))
                    worker.run_step(step, run, threads)
            finally:
                sys.stdout.flush()
                os._exit(0)
        os.waitpid(child, 0)
        steps = [step for step in steps[1:] if not run.file("started", step.key).exists()]


def _log_to(file: Path) -> None:
    with file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
