"""What a build would do, package by package."""

from collections.abc import Collection

from npumake.fleet.plan import BuildPlan, Step
from npumake.fleet.results.staleness import Staleness
from npumake.report.records import PackageStatus, PendingStep


def package_statuses(plan: BuildPlan, staleness: Staleness, remote_keys: Collection[str]) -> list[PackageStatus]:
    def pending(step: Step) -> PendingStep:
        if step.problem:
            return PendingStep(step.stage.name, "fail", str(step.problem))
        return PendingStep(
            step.stage.name, "fetch" if step.key in remote_keys else "build", staleness.missing[step].reason
        )

    found = []
    for (model, target), steps in plan.packages().items():
        problems = [str(step.problem) for step in steps if step.problem]
        causes = [cause for step in steps if step in staleness.missing for cause in staleness.missing[step].causes]
        todo = [pending(step) for step in steps if step.problem or step in staleness.missing]
        if problems:
            found.append(PackageStatus(model, target, "broken", problems, todo))
        else:
            found.append(PackageStatus(model, target, "stale" if todo else "current", [*dict.fromkeys(causes)], todo))
    return found
