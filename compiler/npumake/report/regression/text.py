"""A comparison as lines of text, for the terminal and for JUnit's messages."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent

from rich.text import Text

from npumake.errors import listing
from npumake.report import console as terminal
from npumake.report.regression.records import OUTCOMES, Comparison, Outcome, Verdict, name_of

MAX_CAUSES = 10
_STYLES = {"failing": "yellow", "improved": "green", "new": "cyan", "changed": "cyan", "same": "dim"}


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    for causes, findings in verdict.explained().items():
        yield from (finding.text for finding in findings)
        yield from (f"  cause, {cause}" for cause in causes)
    if verdict.first_stage and verdict.findings:
        yield f"the first stage that differs is {verdict.first_stage}"
    if verdict.error:
        yield indent(verdict.error, "| ")


def print_comparison(comparison: Comparison) -> None:
    """The gravest comes last, where the eye is. What is the same for several targets is printed once."""
    targets: dict[tuple[Outcome, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for verdict in sorted(comparison.verdicts, key=lambda verdict: -list(OUTCOMES).index(verdict.outcome)):
        if verdict.outcome != "same" or verdict.findings:
            targets[verdict.outcome, verdict.model, tuple(verdict_lines(verdict))].append(verdict.target or "")
    for (outcome, model, lines), names in targets.items():
        label = f"{OUTCOMES[outcome]}: ", _STYLES.get(outcome, "bold red")
        name = terminal.plain(name_of((model, ",".join(names))), "bold")
        terminal.console().print(Text.assemble(label, name), soft_wrap=True)
        for line in lines:
            terminal.print_line(indent(line, "  "))
    if len(comparison.regressions) > 1:
        terminal.print_line("\nregressions by cause:", "bold")
        for cause, verdicts in comparison.by_cause()[:MAX_CAUSES]:
            terminal.print_line(f"{len(verdicts):5}  {cause} ({listing((each.name for each in verdicts), most=2)})")
    terminal.print_line(f"\ncompared {comparison.dates}")
    style = "bold red" if comparison.regressions else "bold green"
    terminal.print_line(f"{comparison.headline}: {comparison.tally}", style)
