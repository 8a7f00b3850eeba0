"""The Markdown summary, for a CI job's page, a pull request or a chat."""

import html
import re
from collections.abc import Iterator, Sequence

from npumake.errors import listing
from npumake.report.console import plain
from npumake.report.regression.records import OUTCOMES, Comparison, Verdict
from npumake.report.regression.text import MAX_CAUSES

MAX_LISTED = 50
"""In each section. GitHub refuses a job summary of over 1 MiB."""

_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<!\d):(?=\S)|:(?=[^\s\d])|(?<=www)\.")
"""An underscore within a word is no markup. A colon may start an emoji's name or an address, as "www." does."""


def render_markdown(comparison: Comparison) -> bytes:
    blocks = [f"# {comparison.headline}", f"{comparison.tally}. This is {_text(comparison.dates)}."]
    if causes := comparison.by_cause()[:MAX_CAUSES]:
        rows = [
            f"| {cause.kind} | {_text(cause.text)} | {len(hit)} | {_text(listing((v.name for v in hit), most=3))} |"
            for cause, hit in causes
        ]
        blocks.append("\n".join(["| Cause | What changed | Regressions | In |", "|---|---|--:|---|", *rows]))
    for outcome, label in OUTCOMES.items():
        listed = [v for v in comparison.verdicts if v.outcome == outcome and (outcome != "same" or v.findings)]
        if listed:
            blocks += [f"## {label.capitalize()} ({len(listed)})", "\n".join(_items(listed))]
    return "\n\n".join(blocks).encode() + b"\n"


def _items(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for verdict in verdicts[:MAX_LISTED]:
        stage = verdict.first_stage if verdict.findings else None
        yield f"- **{_text(verdict.name).strip()}**" + (f", which first differs in {_text(stage)}" if stage else "")
        for causes, findings in verdict.explained().items():
            yield from (f"  - {_text(finding.text)}" for finding in findings)
            yield from (f"    - cause, {_text(str(cause))}" for cause in causes)
        if verdict.error:
            yield f"  - error: {_text(verdict.error.splitlines()[0])}"
    if len(verdicts) > MAX_LISTED:
        yield f"- and {len(verdicts) - MAX_LISTED} more, which the dashboard shows"


def _text(text: str) -> str:
    """On one line, with nothing left that Markdown or HTML would act on."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(plain(text).plain.replace("\n", " "), quote=False))
