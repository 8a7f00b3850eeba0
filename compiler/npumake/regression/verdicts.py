"""Compares a build with a baseline, package by package."""

from dataclasses import replace

from npumake.errors import ConfigError
from npumake.fleet.keys.provenance import first_difference
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.stages.table import stages_until
from npumake.regression.attribution import Lineage
from npumake.regression.findings import Pair, Tolerances
from npumake.regression.snapshot import PackageResult, Snapshot
from npumake.report.regression.records import OUTCOMES, Cause, Finding, Outcome, Place, Verdict


def judge(baseline: Snapshot, build: Snapshot, selection: Selection, tolerances: Tolerances) -> list[Verdict]:
    """Gravest first."""
    reached = {stage.name for stage in stages_until(build.until)}
    if baseline.until not in reached:
        raise ConfigError(
            f"the last build stopped at {build.until}, and the baseline's went on to {baseline.until}\n"
            f"  build that far:  npumake build --until {baseline.until}"
        )
    verdicts = [_verdict(*each, baseline, build, tolerances) for each in _selected(baseline, build, selection).items()]
    return sorted(verdicts, key=lambda each: (list(OUTCOMES).index(each.outcome), each.model, each.target or ""))


def _selected(baseline: Snapshot, build: Snapshot, selection: Selection) -> dict[Place, str]:
    """Packages of either side, with their manifests. A tag on either side counts, so taking it off hides nothing."""
    every = [*baseline.results.items(), *build.results.items()]
    names = {name for (model, _), result in every for name in (model, result.manifest)}
    tags = {tag for _, result in every for tag in result.tags}
    selection.check(names, tags, {target for (_, target), _ in every if target})
    # What is unreadable on one side is judged as the packages that it has on the other.
    readable = {name for (model, target), result in every if target for name in (model, result.manifest)}
    chosen = {
        (model, target): result.manifest
        for (model, target), result in every
        if (target or model not in readable)
        and selection.takes_name(model, result.manifest)
        and selection.takes_tags(result.tags)
        and selection.takes_target(target)
    }
    if not chosen:
        raise ConfigError("no package fits --model, --tag and --target together\n  leave one of them out")
    return chosen


def _verdict(place: Place, manifest: str, baseline: Snapshot, build: Snapshot, tolerances: Tolerances) -> Verdict:
    before, now = baseline.result(place, manifest), build.result(place, manifest)
    tags = sorted({tag for each in (before, now) if each for tag in each.tags})
    metric = next((each.metric for each in (now, before) if each and each.metric), None)
    verdict = Verdict(*place, "same", before=before.values if before else {}, metric=metric, tags=tags)
    if now is None:
        gone = Finding("status", "worse", "is not in the last build", (_why_gone(place, manifest, build),))
        return replace(verdict, outcome="vanished", findings=[gone])
    verdict = replace(verdict, now=now.values, error=now.failure.error if now.failure else None)
    if before is None:
        if now.failure:
            fails = Finding("status", "neither", f"is new, and fails {now.failure.where}")
            return replace(verdict, outcome="failing", findings=[fails])
        return replace(verdict, outcome="new")
    sides = ({name: step for name, step in s.steps(place).items() if name not in now.unused} for s in (baseline, build))
    lineage = Lineage(next(sides), next(sides), (before.origins, now.origins))
    findings = Pair(before, now, lineage, tolerances, has_target=bool(place[1]) and place in build.results).findings()
    first = first_difference([*lineage.before.values()], [*lineage.now.values()])
    outcome = _outcome(before, now, findings)
    if outcome == "same" and (stage := lineage.changed_package):
        within = Finding(
            "status",
            "neither",
            "its files differ, and its figures are within their tolerances",
            lineage.causes([stage]),
        )
        outcome, findings = "changed", [*findings, within]
    return replace(verdict, outcome=outcome, findings=findings, first_stage=first)


def _outcome(before: PackageResult, now: PackageResult, findings: list[Finding]) -> Outcome:
    directions = {finding.direction for finding in findings}
    if "worse" in directions:
        return "broken" if now.failure and not before.failure else "worse"
    return "failing" if now.failure else "improved" if "better" in directions else "same"


def _why_gone(place: Place, manifest: str, build: Snapshot) -> Cause:
    if place[0] in build.models:
        return Cause("setting", f"{place[1]} was removed from targets, or left out of the build")
    if manifest in build.manifests:
        return Cause("setting", f"the matrix of {manifest} no longer gives it, or it was left out of the build")
    return Cause("model", "its manifest was removed or renamed, or left out of the build")
