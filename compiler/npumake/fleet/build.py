"""A build from start to end: plan, fetch, let Snakemake run what is still missing, publish."""

import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from npumake.errors import ConfigError, NpumakeError
from npumake.fleet.claims import leased
from npumake.fleet.digests import Digests
from npumake.fleet.lock import Lock
from npumake.fleet.plan import Request, Step, plan
from npumake.fleet.publish import publish
from npumake.fleet.remote import Remote
from npumake.fleet.run import Run
from npumake.fleet.scheduler import snakemake
from npumake.fleet.scheduling import Scheduling
from npumake.fleet.standing import standings
from npumake.fleet.state import State
from npumake.fleet.store import Store
from npumake.fleet.survey import Survey, survey
from npumake.fleet.verdict import Events, Verdict, judge
from npumake.report.records import Standing, StepRecord

POLL_SECONDS = 0.2

Watcher = Callable[[list[StepRecord], list[Step]], None]
"""Is told which steps have ended since the last call, and which are running."""


class Build:
    """Making one only plans. Entering it takes a lease on its keys, and fetches what the remote cache has."""

    def __init__(
        self, request: Request, remote: Remote | None = None, lock: Lock | None = None, store: Store | None = None
    ) -> None:
        self.store, self._remote, self._lock = store or Store.here(), remote, lock
        self._digests = Digests(self.store.digest_index)
        self.plan = plan(replace(request, pins=lock.pins) if lock else request, self._digests)
        if lock:
            lock.refuse_drift(self.plan)
        self._held = ExitStack()

    def preview(self) -> list[Standing]:
        found = self._survey()
        held = self._remote.held() if self._remote and found.missing else ()
        return standings(self.plan, found, {key for _, key in held})

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.enter_context(leased(self.store, {step.key for step in self.plan.steps}))
            found, fetched = self._survey(), set[str]()
            if self._remote and found.missing:
                fetched = self._remote.fetch({(step.stage.name, step.key) for step in found.missing}, self.store)
            self._events, self._held = Events(found, fetched, None), held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    @property
    def missing(self) -> list[Step]:
        """One step for each key that has to be computed."""
        steps = {
            step.key: step for step in reversed(self._events.survey.missing) if step.key not in self._events.fetched
        }
        return [*reversed(steps.values())]

    def hand_over(self, all_requested: bool = True) -> Run:
        run = self._held.enter_context(Run.created(self.missing, self.store))
        self._events = replace(self._events, run=run, all_requested=all_requested)
        return run

    def execute(self, scheduling: Scheduling, watch: Watcher) -> None:
        """Snakemake takes seconds to start, so it is left alone when nothing is missing."""
        if not (waiting := {step.key: step for step in self.missing}):
            return
        run = self.hand_over()
        with snakemake(run, scheduling) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
                started = sorted(waiting.keys() & run.keys_with("started"))
                outcomes = {key: outcome for key in started if (outcome := run.outcome(key))}
                ended = [self._events.record_of(waiting.pop(key), outcome) for key, outcome in outcomes.items()]
                watch(ended, [waiting[key] for key in started if key in waiting])
        if not (scheduling.is_plain or run.keys_with("started")):
            raise ConfigError(
                f"Snakemake started no step{run.last_words()}\n  check --executor, --profile and --snakemake"
            )

    def judge(self) -> Verdict:
        """Whether or not steps have failed. Nothing is published."""
        self._digests.save()
        return judge(self.plan, self._events, self.store, self._lock.objection if self._lock else None)

    def files(self) -> dict[str, Path]:
        """For one model and target: its files in the store, by stage."""
        report = self.judge().report
        if failures := [step.reason for step in report.steps if step.status == "failed"]:
            raise (ConfigError if report.exit_status == ConfigError.exit_status else NpumakeError)(failures[0])
        return {s.stage.name: self.store.entry(s.stage.name, s.key) / s.stage.file for s in self.plan.steps}

    def finish(self) -> Verdict:
        publish(self.plan, verdict := self.judge(), self.store)
        if self._remote:
            self._remote.offer(
                {(s.stage.name, s.key) for s in self.plan.steps if s.key in verdict.receipts}, self.store
            )
        return verdict

    def _survey(self) -> Survey:
        return survey(self.plan, self.store, State.read(), self._digests)
