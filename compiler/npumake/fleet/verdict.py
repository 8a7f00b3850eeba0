"""From the plan and the steps' outcomes to the record of a build."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from npumake.fleet.gates import failed_gates, unchecked_gates
from npumake.fleet.plan import Step
from npumake.fleet.run import Run
from npumake.fleet.store import Receipt, Store
from npumake.report.records import BuildReport, PackageRecord, Status, StepRecord

_FOUND = {
    "shared": "another build stored it meanwhile",
    "unchanged": "the stages before it ran again, but gave the same files",
}


def record_of(step: Step, outcome: Mapping[str, Any]) -> StepRecord:
    """For a step that Snakemake has run."""
    status: Status = "cached" if outcome["status"] in _FOUND else outcome["status"]
    reason = outcome["error"] or _FOUND.get(outcome["status"], str(step.why))
    return StepRecord(step.model, step.target, step.stage.name, status, reason, round(outcome["seconds"], 3))


def judge(steps: Sequence[Step], run: Run | None, store: Store) -> tuple[BuildReport, list[Step]]:
    """Also gives the steps whose files belong in the build folder. A package that fails a gate does not."""
    records: dict[Step, StepRecord] = {}
    receipts: dict[Step, Receipt] = {}
    for step in steps:
        records[step] = record = _record(step, [records[each] for each in step.upstream], run)
        if record.status in ("built", "cached"):
            if receipt := store.receipt(step.stage.name, str(step.key)):
                receipts[step], records[step] = receipt, replace(record, warnings=list(receipt.warnings))
            else:
                records[step] = replace(record, status="failed", reason="its result left the store\n  build again")

    packages, withheld = [], set[Step]()
    for (model, target), own in _by_package(steps).items():
        figures = {name: value for step in own if step in receipts for name, value in receipts[step].summary.items()}
        if (last := own[-1]) in receipts:
            records[last] = _gated(records[last], last.gates, figures)
        statuses = {records[step].status for step in own}
        if "failed" in statuses:
            withheld.update(step for step in own if step.stage.name in ("mxq", "export"))
        order: tuple[Status, ...] = ("failed", "built", "cached")
        packages.append(PackageRecord(model, target, next(each for each in order if each in statuses), figures))
    failed = [step.problem.exit_status if step.problem else 1 for step in steps if records[step].status == "failed"]
    report = BuildReport(list(records.values()), packages, max(failed, default=0))
    return report, [step for step in receipts if step not in withheld]


def _record(step: Step, upstream: list[StepRecord], run: Run | None) -> StepRecord:
    def record(status: Status, reason: str) -> StepRecord:
        return StepRecord(step.model, step.target, step.stage.name, status, reason)

    if step.problem:
        return record("failed", str(step.problem))
    for each in upstream:
        if each.status in ("failed", "skipped"):
            return record("skipped", each.reason if each.status == "skipped" else f"the {each.stage} stage failed")
    if step.why is None or run is None:
        return record("cached", "nothing that it depends on has changed")
    if outcome := run.outcome(step):
        return record_of(step, outcome)
    what = "was killed, or could not write" if run.has_started(step) else "did not start"
    return record("failed", f"the step {what}{run.last_words(step)}\n  check memory and disk space, and build again")


def _by_package(steps: Sequence[Step]) -> dict[tuple[str, str | None], list[Step]]:
    """Each target's steps, after those that the model's targets share."""
    shared: dict[str, list[Step]] = defaultdict(list)
    packages: dict[tuple[str, str | None], list[Step]] = {}
    for step in steps:
        if step.target is None:
            shared[step.model].append(step)
            packages[step.model, None] = shared[step.model]
        else:
            packages.pop((step.model, None), None)
            packages.setdefault((step.model, step.target), [*shared[step.model]]).append(step)
    return packages


def _gated(record: StepRecord, gates: Mapping[str, float], figures: Mapping[str, Any]) -> StepRecord:
    if unchecked := unchecked_gates(gates, figures):
        notice = f"the build stopped before these gates could be checked: {', '.join(unchecked)}"
        record = replace(record, warnings=[*record.warnings, notice])
    if failures := failed_gates(gates, figures):
        reason = "\n".join(failures) + "\n  the package is withheld: see the reports beside it, or change the gate"
        return replace(record, status="failed", reason=reason)
    return record
