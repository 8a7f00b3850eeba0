"""What a build did. `report.json` holds these records."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

VERSION = 1

Status = Literal["built", "cached", "failed", "skipped"]


@dataclass(frozen=True)
class StepRecord:
    model: str
    target: str | None
    stage: str
    status: Status
    reason: str
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PackageRecord:
    """One model on one target. `figures` has what the stages that ran have measured."""

    model: str
    target: str | None
    status: Status
    figures: dict[str, Any]


@dataclass(frozen=True)
class BuildReport:
    steps: list[StepRecord]
    packages: list[PackageRecord]
    exit_status: int

    def as_json(self) -> dict[str, Any]:
        return {"version": VERSION} | asdict(self)
