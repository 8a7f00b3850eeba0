"""A build from start to end: plan, fetch, let Snakemake run what is still missing, publish."""

import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from npumake.errors import ConfigError, NpumakeError
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.execute.snakemake_options import Scheduling
from npumake.fleet.execute.snakemake_process import snakemake
from npumake.fleet.keys.derivation import Cache
from npumake.fleet.keys.digests import Digests
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.plan import BuildRequest, Step, plan
from npumake.fleet.results.build_folder import BuildFolder
from npumake.fleet.results.lock import Lock
from npumake.fleet.results.publish import Files, fit_files, obstacles_in, publish, remove_outdated
from npumake.fleet.results.staleness import Staleness, find_stale
from npumake.fleet.results.state import REPORT, State
from npumake.fleet.results.status import package_statuses
from npumake.fleet.results.verdict import BuildVerdict, Events, Obstacle, judge
from npumake.fleet.store.entries import Store
from npumake.fleet.store.leases import leased
from npumake.fleet.store.remote import Remote
from npumake.report.records import PackageStatus, StepRecord

POLL_SECONDS = 0.2

Watcher = Callable[[list[StepRecord], list[Step]], None]
"""Is told which steps have ended since the last call, and which are running."""


def withdraw_report() -> None:
    """Remove the last build's report, so that it is not taken for that of a build which then stops early."""
    if REPORT.exists():
        with BuildFolder.opened(Store.here()) as folder:
            folder.withdraw_report()


class Build:
    """One build. Making it only plans; entering it leases its keys, and fetches what the remote cache has."""

    def __init__(
        self, request: BuildRequest, remote: Remote | None = None, lock: Lock | None = None, store: Store | None = None
    ) -> None:
        self.store, self._remote, self._lock = store or Store.here(), remote, lock
        self._digests = Digests(self.store.digest_index)
        caches: list[Cache] = [self.store, remote] if remote else [self.store]
        self.plan = plan(replace(request, pins=lock.pins) if lock else request, self._digests, caches)
        if lock:
            lock.refuse_drift(self.plan)
        self._held = ExitStack()

    def preview(self) -> list[PackageStatus]:
        found = self._staleness()
        held = self._remote.held() if self._remote and found.missing else ()
        return package_statuses(self.plan, found, {key for _, key in held})

    def __enter__(self) -> Self:
        with ExitStack() as held:
            self._lease = held.enter_context(leased(self.store, {step.key for step in self.plan.steps}))
            found, fetched = self._staleness(), set[str]()
            if self._remote and found.missing:
                fetched = self._remote.fetch({(step.stage.name, step.key) for step in found.missing}, self.store)
                fetched -= {step.key for step in found.missing if step.key in fetched and not self._fits(step)}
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
            step.key: step for step in reversed(self._events.staleness.missing) if step.key not in self._events.fetched
        }
        return [*reversed(steps.values())]

    def hand_over(self, width: int | None = None) -> JobFolder:
        """Write the jobs for Snakemake. Without a `width`, the user's own command may ask for only some of them."""
        self._digests.save()  # For the workers.
        run = self._held.enter_context(JobFolder.created(self.missing, self.store, self._lease, width))
        self._events = replace(self._events, run=run, all_requested=width is not None)
        return run

    def execute(self, scheduling: Scheduling, watch: Watcher) -> None:
        """Run the missing steps. Snakemake is slow to start, so it is left alone when there are none."""
        if not (waiting := {step.key: step for step in self.missing}):
            return
        run = self.hand_over(scheduling.width)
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

    def judge(self, obstacle: Obstacle | None = None) -> BuildVerdict:
        """Check the gates and make the report, whether or not steps have failed. Nothing is published."""
        self._digests.save()
        for step in self._events.staleness.missing:
            if self._events.run and (outcome := self._events.run.outcome(step.job)):
                step.key, step.dependencies = outcome.key, outcome.dependencies
        return judge(self.plan, self._events, self.store, self._lock.objection if self._lock else None, obstacle)

    def files(self, scratch: Path) -> dict[str, Path]:
        """The stored files of a build of one model and target, by stage. A failed gate does not withhold them.

        Those that are stored as patches are restored in `scratch`.
        """
        verdict = self.judge()
        report = verdict.report
        if failures := [s.reason for s in report.steps if s.status == "failed" and s.key not in verdict.receipts]:
            raise (ConfigError if report.exit_status == ConfigError.exit_status else NpumakeError)(failures[0])
        return {
            s.stage.name: self.store.readable(s.stage.name, s.key, s.stage.file, s.first.key, scratch)
            for s in self.plan.steps
        }

    def finish(self) -> BuildVerdict:
        with BuildFolder.opened(self.store) as folder:
            verdict = self.judge(obstacles_in(folder, self.plan))
            publish(self.plan, verdict, folder, self.store, self._up_to_date)
        if self._remote:
            kept = {key for key, receipt in verdict.receipts.items() if receipt.is_reusable}
            self._remote.offer({(s.stage.name, s.key) for s in self.plan.steps if s.key in kept}, self.store)
        return verdict

    @contextmanager
    def publishing(self) -> Iterator[Self]:
        """Enters the build, for a block that ends with `finish`. If that is not reached, outdated files still go."""
        try:
            with self:
                yield self
        except BaseException:
            with suppress(NpumakeError, OSError), BuildFolder.opened(self.store) as folder:
                remove_outdated(folder, {step.model for step in self.plan.steps}, {}, self._up_to_date)
                folder.state.write()
            raise

    def _up_to_date(self, models: Collection[str]) -> Files:
        request = replace(self.plan.request, until="eval", selection=Selection(sorted(models)), evaluates=False)
        whole = plan(request, self._digests, [self.store])
        found = find_stale(whole, self.store, State, self._digests)
        return fit_files(judge(whole, Events(found, (), None), self.store), self.store)

    def _fits(self, step: Step) -> bool:
        """Another machine's import may differ from ours under the same key."""
        receipt = self.store.receipt(step.stage.name, step.key)
        return bool(receipt and receipt.fits(self.store.receipt("import", step.first.key)))

    def _staleness(self) -> Staleness:
        return find_stale(self.plan, self.store, State.read, self._digests)
