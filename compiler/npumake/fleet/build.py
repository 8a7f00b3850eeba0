"""A build from start to end: plan, let Snakemake run what is missing, publish."""

import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from npumake.config.resources import SNAKEFILE
from npumake.errors import ConfigError, NpumakeError
from npumake.fleet.digests import Digests
from npumake.fleet.plan import Step, plan
from npumake.fleet.publish import last_keys, publish
from npumake.fleet.run import RUN_KEY, Run
from npumake.fleet.scheduler import snakemake
from npumake.fleet.store import Store
from npumake.fleet.verdict import judge, record_of
from npumake.report.records import BuildReport, StepRecord

POLL_SECONDS = 0.2

Watcher = Callable[[list[StepRecord], list[Step]], None]
"""Is told which steps have ended since the last call, and which are running."""


class Build:
    def __init__(self, paths: Sequence[Path], until: str = "eval", target: str | None = None) -> None:
        self._store, self._until = Store.here(), until
        self._digests = Digests(self._store.digest_index)
        self.steps = plan(paths, until, target, self._store, last_keys(), self._digests)
        self.missing = [step for step in self.steps if step.why]
        self._run: Run | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def hand_over(self) -> Run:
        self._run = self._held.enter_context(Run.created(self.steps, self._store))
        return self._run

    def execute(self, cores: int, watch: Watcher) -> None:
        """Snakemake takes two seconds to start, so it is left alone when nothing is missing."""
        if not self.missing:
            return
        run, waiting = self.hand_over(), self.missing
        with snakemake(_arguments(run, cores), run.log) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
                outcomes = {step: run.outcome(step) for step in waiting if run.has_started(step)}
                waiting = [step for step in waiting if not outcomes.get(step)]
                ended = [record_of(step, outcome) for step, outcome in outcomes.items() if outcome]
                watch(ended, [step for step, outcome in outcomes.items() if not outcome])

    def files(self) -> dict[str, Path]:
        """Instead of `finish`, for one model and target: its files in the store, by stage. Nothing is published."""
        report, finished = judge(self.steps, self._run, self._store)
        self._digests.save()
        if failures := [step.reason for step in report.steps if step.status == "failed"]:
            raise (ConfigError if report.exit_status == ConfigError.exit_status else NpumakeError)(failures[0])
        return {s.stage.name: self._store.entry(s.stage.name, str(s.key)) / s.stage.file for s in finished}

    def finish(self) -> BuildReport:
        """Whether or not steps have failed."""
        report, finished = judge(self.steps, self._run, self._store)
        publish(self.steps, finished, report, self._store, whole=self._until == "eval")
        self._digests.save()
        return report


def _arguments(run: Run, cores: int) -> list[str]:
    """The options of profiles/default, which is turned off since the user's folder may have one of its own."""
    options = ["--keep-going", "--nolock", "--drop-metadata", "--scheduler", "greedy", "--workflow-profile", "none"]
    where = ["--snakefile", str(SNAKEFILE), "--config", f"{RUN_KEY}={run.folder}"]
    return ["--cores", str(cores), *options, *where]
