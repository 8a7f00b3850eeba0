"""What a comparison with a baseline found, and the runs that came before it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Outcome = Literal["broken", "vanished", "worse", "failing", "improved", "new", "changed", "same"]
Direction = Literal["worse", "better", "neither"]

OUTCOMES: dict[Outcome, str] = {
    "broken": "began to fail",
    "vanished": "vanished",
    "worse": "got worse",
    "failing": "failing",
    "improved": "improved",
    "new": "new",
    "changed": "changed",
    "same": "unchanged",
}
"""Their labels, gravest first. "failing" is a package that did not work in the baseline either."""

REGRESSIONS: tuple[Outcome, ...] = ("broken", "vanished", "worse")

Place = tuple[str, str | None]
"""A model and a target. A manifest that cannot be read has no target."""


def name_of(place: Place) -> str:
    return "/".join(filter(None, place))


@dataclass(frozen=True)
class Cause:
    kind: str
    """model, data, setting or compiler; or unknown."""
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


@dataclass(frozen=True)
class Finding:
    subject: str
    """The key of a figure, or else status, boundary, drift, float_model or quantization."""
    direction: Direction
    text: str
    causes: tuple[Cause, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """How one model on one target compares with the baseline."""

    model: str
    target: str | None
    outcome: Outcome
    findings: list[Finding] = field(default_factory=list)
    before: Mapping[str, float] = field(default_factory=dict)
    now: Mapping[str, float] = field(default_factory=dict)
    metric: str | None = None
    """What the accuracy is, such as top1."""
    first_stage: str | None = None
    """The first stage whose files differ from the baseline's."""
    error: str | None = None
    tags: list[str] = field(default_factory=list)

    @property
    def place(self) -> Place:
        return self.model, self.target

    @property
    def name(self) -> str:
        return name_of(self.place)

    @property
    def regressed(self) -> bool:
        return self.outcome in REGRESSIONS

    def explained(self) -> dict[tuple[Cause, ...], list[Finding]]:
        """The findings by their causes, so that causes which several have in common are said once."""
        groups = defaultdict(list)
        for finding in self.findings:
            groups[finding.causes].append(finding)
        return groups


@dataclass(frozen=True)
class Comparison:
    verdicts: list[Verdict]
    """Gravest first."""
    time: datetime
    baseline: str
    baseline_time: datetime
    tolerances: Mapping[str, float]

    @property
    def regressions(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.regressed]

    @property
    def headline(self) -> str:
        count, total = len(self.regressions), len(self.verdicts)
        packages = f"{total} package{'' if total == 1 else 's'}"
        return f"{count} of {packages} regressed" if count else f"No regression in {packages}"

    @property
    def tally(self) -> str:
        counts = Counter(verdict.outcome for verdict in self.verdicts)
        return ", ".join(f"{counts[outcome]} {label}" for outcome, label in OUTCOMES.items() if counts[outcome])

    @property
    def dates(self) -> str:
        now, then = (f"{time.astimezone():%Y-%m-%d %H:%M %Z}" for time in (self.time, self.baseline_time))
        return f"the build of {now}, against {self.baseline} of {then}"

    def by_cause(self) -> list[tuple[Cause, list[Verdict]]]:
        """The regressions that each cause bears on, widest first. One upgrade can be behind hundreds."""
        hit = defaultdict(list)
        for verdict in self.regressions:
            for cause in _once(finding.causes for finding in verdict.findings if finding.direction == "worse"):
                hit[cause].append(verdict)
        return sorted(hit.items(), key=lambda each: -len(each[1]))


@dataclass(frozen=True)
class NightlyRun:
    """One build of the history."""

    id: str
    time: datetime
    values: Mapping[Place, Mapping[str, float]]
    failed: frozenset[Place]


def _once(groups: Iterable[Iterable[Cause]]) -> list[Cause]:
    return list(dict.fromkeys(cause for causes in groups for cause in causes))
