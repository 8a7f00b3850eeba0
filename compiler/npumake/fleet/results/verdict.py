"""From the plan and the steps' outcomes to the record of a build."""

import secrets
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from npumake.config.figures import PackageFigures
from npumake.config.gates import failed_gates, need_evaluation, too_few_samples, unchecked_gates, within_noise
from npumake.fleet.execute.job_files import Outcome
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.manifest.origins import origins_for
from npumake.fleet.plan import BuildPlan, Step
from npumake.fleet.results.staleness import Staleness
from npumake.fleet.stages.stats import SampleCounts, StatsSpec
from npumake.fleet.store.entries import Receipt, Store
from npumake.report.records import BuildReport, PackageRecord, Status, StepRecord

_FOUND = {
    "shared": "another build stored it meanwhile",
    "unchanged": "the stages before it ran again, but gave the same files",
}
_GRAVEST_FIRST: tuple[Status, ...] = ("failed", "skipped", "built", "cached")

Objection = Callable[[Sequence[Step], Mapping[str, Receipt]], str | None]
"""Says why the package that these steps made must be withheld, if it must."""
Obstacle = Callable[[Step, Receipt], str | None]
"""Says why the step's files cannot be put in the build folder, if they cannot."""


@dataclass(frozen=True)
class BuildVerdict:
    report: BuildReport
    receipts: dict[str, Receipt]
    """By key."""
    fit: set[Step]
    """The steps whose files belong in the build folder. A package that fails a gate does not."""
    withheld: set[Step]
    """The steps of such packages. The reports that they wrote still belong there."""


@dataclass(frozen=True)
class Events:
    """What has happened to the steps that were missing."""

    staleness: Staleness
    fetched: Collection[str]
    run: JobFolder | None
    all_requested: bool = True
    """False under a user's own Snakemake command, which may ask for only some files."""

    def record_of(self, step: Step, outcome: Outcome) -> StepRecord:
        status: Status = outcome.status if outcome.status in ("built", "failed") else "cached"
        reason = outcome.error or _FOUND.get(outcome.status, self.staleness.missing[step].reason)
        return StepRecord(*step.where, status, reason, round(outcome.seconds, 3), key=step.key)


def judge(
    plan: BuildPlan, events: Events, store: Store, objection: Objection | None = None, obstacle: Obstacle | None = None
) -> BuildVerdict:
    records, receipts, exit_statuses = _settle(plan.steps, events, store)
    fit = {step for step, record in records.items() if record.status in ("built", "cached")}
    for step in [*fit] if obstacle else ():
        if obstacle and (reason := obstacle(step, receipts[step.key])):
            records[step] = replace(records[step], status="failed", reason=reason)
            fit.remove(step)
    packages, usable = [], set(fit)
    for (name, target), own in plan.packages().items():
        summaries = (receipts[step.key].summary for step in own if step.target and step.key in receipts)
        figures = cast(PackageFigures, {key: value for each in summaries for key, value in each.items()})
        if (last := own[-1]) in fit:
            records[last] = _gated(records[last], last.gates, figures, plan.models[name].file)
            if objection and (reason := objection(own, receipts)):
                blamed = next((step for step in own if step.stage.name == "mxq"), last)
                records[blamed] = replace(records[blamed], status="failed", reason=reason)
        statuses = {records[step].status for step in own}
        if "failed" in statuses or last not in fit:
            fit.difference_update(step for step in own if step.stage.is_package)
        status, model = next(each for each in _GRAVEST_FIRST if each in statuses), plan.models[name]
        read = model.manifest if isinstance(model.manifest, Manifest) else None
        tags, origins = (list(read.tags), origins_for(read.origins, target)) if read else ([], {})
        stages = [step.stage.name for step in own]
        packages.append(
            PackageRecord(name, target, status, figures, model.file.stem, tags, dict(last.gates), stages, origins)
        )
    failures = [exit_statuses.get(step, 1) for step, record in records.items() if record.status == "failed"]
    identity = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="seconds"), plan.request.until
    return BuildVerdict(
        BuildReport([*records.values()], packages, max(failures, default=0), *identity), receipts, fit, usable - fit
    )


def _settle(
    steps: Sequence[Step], events: Events, store: Store
) -> tuple[dict[Step, StepRecord], dict[str, Receipt], dict[Step, int]]:
    records: dict[Step, StepRecord] = {}
    receipts, exit_statuses, makers = dict(events.staleness.receipts), dict[Step, int](), dict[str, Step]()
    for step in steps:
        outcome = events.run.outcome(step.job) if events.run and step in events.staleness.missing else None
        status, reason = _status(step, [records[each] for each in step.upstream], events, outcome)
        if status == "built" and (maker := makers.setdefault(step.key, step)) is not step:
            status, reason, outcome = "cached", f"it has the same inputs as in {maker.model}", None
        if status in ("built", "cached") and step.key not in receipts:
            if receipt := store.receipt(step.stage.name, step.key):
                receipts[step.key] = receipt
            else:
                status, reason = "failed", "its result left the store\n  build again"
        if ending := step.problem or outcome:
            exit_statuses[step] = ending.exit_status
        if status == "built" and step.stage.spec is StatsSpec:
            counts = SampleCounts(**receipts[step.key].summary)
            if counts.samples_run < counts.samples:
                reason += f"; {counts.samples_run} of {counts.samples} samples were run"
        warnings = receipts[step.key].warnings if status in ("built", "cached") else []
        seconds = round(outcome.seconds, 3) if outcome else 0.0
        records[step] = StepRecord(*step.where, status, reason, seconds, warnings, step.key)
    return records, receipts, exit_statuses


def _status(step: Step, upstream: list[StepRecord], events: Events, outcome: Outcome | None) -> tuple[Status, str]:
    if step.problem:
        return "failed", str(step.problem)
    for each in upstream:
        if each.status in ("failed", "skipped"):
            return "skipped", each.reason if each.status == "skipped" else f"the {each.stage} stage failed"
    if step.key in events.fetched:
        return "cached", "it was fetched from the remote cache"
    if step not in events.staleness.missing:
        return "cached", "nothing that it depends on has changed"
    if events.run is None:
        return "skipped", "it was not run"
    if outcome:
        record = events.record_of(step, outcome)
        return record.status, record.reason
    started = events.run.file("started", step.job).exists()
    if not (started or events.all_requested):
        return "skipped", "Snakemake was not asked for it"
    what = "was killed, or could not write" if started else "did not start"
    return "failed", f"the step {what}{events.run.last_words(step.job)}\n  check memory and disk space, and build again"


def _gated(record: StepRecord, gates: Mapping[str, float], figures: PackageFigures, manifest: Path) -> StepRecord:
    if unchecked := unchecked_gates(gates, figures):
        notice = f"the build stopped before these gates could be checked: {', '.join(unchecked)}"
        record = replace(record, warnings=[*record.warnings, notice])
    doubts = [*filter(None, [within_noise(gates, figures)]), *too_few_samples(gates, figures)]
    record = replace(record, warnings=[*record.warnings, *doubts])
    if error := figures.get("metric_error"):
        measured = f"the SQNR was measured all the same: {figures['sqnr_db']:.1f} dB"
        return replace(record, status="failed", reason=f"{error}\n  the package is withheld; {measured}")
    if failures := failed_gates(gates, figures):
        variant = ("--model", record.model) if record.model != manifest.stem else ()
        analysis = shlex.join(["npumake", "analyze", str(manifest), *variant, "--target", str(record.target)])
        remedy = f"find the cause:  {analysis}" if need_evaluation(failures) else "see the reports beside it"
        reason = "\n".join(
            [*failures.values(), f"  the package is withheld; {remedy}", "  or write another limit under  gates:"]
        )
        return replace(record, status="failed", reason=reason)
    return record
