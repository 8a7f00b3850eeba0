"""In the terminal: what a build would do, and how a rebuild compares."""

from collections import Counter
from collections.abc import Sequence

from npumake.report import console as terminal
from npumake.report.build import label
from npumake.report.records import PackageStatus, Reproduction

MAX_CAUSES = 8
_STYLES = {"current": "green", "identical": "green", "stale": "yellow"}
_SHARED_STAGES = ("import", "stats")


def print_pending(statuses: Sequence[PackageStatus], total: int) -> None:
    steps = {
        label(each.model, None if step.stage in _SHARED_STAGES else each.target, step.stage): step
        for each in statuses
        for step in each.steps
    }
    for name, step in steps.items():
        if step.action == "fail":
            terminal.print_error(f"{name}: {step.reason}")
        else:
            terminal.print_line(f"would {step.action} {name}: {step.reason}")
    counts = Counter(step.action for step in steps.values())
    fetched = f", and {counts['fetch']} fetched" if counts["fetch"] else ""
    terminal.print_line(f"{counts['build']} of {total} steps would be built{fetched}")


def print_statuses(statuses: Sequence[PackageStatus]) -> None:
    lines = []
    for each in statuses:
        todo = {action: [step.stage for step in each.steps if step.action == action] for action in ("fetch", "build")}
        would = "; ".join(f"would {action} {', '.join(stages)}" for action, stages in todo.items() if stages)
        more = [f"and {len(each.causes) - MAX_CAUSES} more changes"] if len(each.causes) > MAX_CAUSES else []
        lines += _entry(each, each.state, would, [*each.causes[:MAX_CAUSES], *more])
    terminal.print_lines(lines)
    terminal.print_line(_count([each.state for each in statuses]))


def print_reproductions(results: Sequence[Reproduction], compared_with: str) -> None:
    lines = []
    for each in results:
        where = {"differs": f"first in the {each.stage} stage", "failed": f"in the {each.stage} stage"}
        lines += _entry(each, each.outcome, where.get(each.outcome, ""), [each.cause] if each.cause else [])
    terminal.print_lines(lines)
    terminal.print_line(f"{_count([each.outcome for each in results])}, compared with {compared_with}")


def _entry(
    package: PackageStatus | Reproduction, state: str, note: str, details: Sequence[str]
) -> list[tuple[str, str, str]]:
    name = terminal.printable(f"{package.model}/{package.target}" if package.target else package.model)
    head = (f"{name}: ", f"{state}, {note}" if note else state, _STYLES.get(state, "bold red"))
    return [head, *((f"  {line}", "", "") for text in details for line in terminal.plain(text).plain.split("\n"))]


def _count(states: Sequence[str]) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))
    return f"{len(states)} package{'s' * (len(states) != 1)}: {counts}"
