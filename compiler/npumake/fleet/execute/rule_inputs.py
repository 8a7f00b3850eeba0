"""What the rules ask about a job. On a cluster it reads the Snakefile again, so all comes from its run's folder."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Protocol

from npumake.fleet.execute.estimates import Resources, estimate
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.stages.table import STAGES

_CLIENT = Path(__file__).with_name("fork_client.py")
_run = cache(JobFolder)


class Wildcards(Protocol):
    run: str
    key: str


def markers(name: str, keys: Iterable[str] | None = None) -> list[str]:
    """The marker files of all a run's jobs, or of those among `keys`."""
    run = _run(name)
    return [
        str(run.marker(run.jobs[key].stage, key)) for key in (run.jobs if keys is None else keys) if key in run.jobs
    ]


def listing(name: str) -> str:
    """A file that is as new as the run."""
    return str(_run(name).listing)


def upstream(job: Wildcards) -> list[str]:
    return markers(job.run, _run(job.run).jobs[job.key].needs)


def threads(job: Wildcards, cores: int | None) -> int:
    """A job's threads. `cores` is None on a cluster.

    On one machine, jobs side by side use the cores better than threads in one job, so threads only fill what is left.
    """
    listed = _run(job.run).jobs[job.key]
    if cores is None:
        return _needs(job).threads
    return max(cores // _counts(job.run)[listed.stage], 1) if STAGES[listed.stage].threaded else 1


def mem_mb(job: Wildcards, attempt: int) -> int:
    return _needs(job).mem_mb << (attempt - 1)


def runtime(job: Wildcards, attempt: int) -> int:
    return _needs(job).minutes << (attempt - 1)


def worker(job: Wildcards) -> str:
    """The start of the command. A framework is not safe to load after a fork, so its imports get a fresh process."""
    run = _run(job.run)
    if all(step.is_fork_safe for step in run.jobs[job.key].steps) and run.socket.exists():
        return shlex.join([sys.executable, "-I", "-S", str(_CLIENT), str(run.socket)])
    return shlex.join([sys.executable, "-P", "-m", "npumake.fleet.execute.job"])


def _needs(job: Wildcards) -> Resources:
    run = _run(job.run)
    listed = run.jobs[job.key]
    return estimate(listed.stage, [(step, _imported(run, Path(step.import_entry))) for step in listed.steps])


def _imported(run: JobFolder, planned: Path) -> Path:
    outcome = run.outcome(planned.name)
    return planned.with_name(outcome.key) if outcome else planned


@cache
def _counts(name: str) -> Counter[str]:
    return Counter(job.stage for job in _run(name).jobs.values())
