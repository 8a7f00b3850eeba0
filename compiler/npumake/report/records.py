"""What a build did, or would do. `report.json` holds these records."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from npumake.config.figures import PackageFigures

VERSION = 1
VENDOR_NOTE = "vendor.mxq is not measured: the figures and gates are those of npumake's own model.mxq"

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
    key: str = ""
    """Of its entry in the store. Empty where the step could not be planned."""


@dataclass(frozen=True)
class PackageRecord:
    """One model on one target. `figures` has what the stages that ran have measured."""

    model: str
    target: str | None
    status: Status
    figures: PackageFigures
    manifest: str = ""
    """The manifest's name, which is the model's unless that is a variant."""
    tags: list[str] = field(default_factory=list)
    gates: dict[str, float] = field(default_factory=dict)
    stages: list[str] = field(default_factory=list)
    """Those that it is made by. A stage that the model's targets share may serve only some of them."""
    origins: dict[str, str] = field(default_factory=dict)
    """The file that gave each of its settings and sources."""


@dataclass(frozen=True)
class BuildReport:
    steps: list[StepRecord]
    packages: list[PackageRecord]
    exit_status: int
    id: str
    time: str
    until: str

    def as_text(self) -> str:
        """JSON with a line for each record."""
        head = {"version": VERSION} | {name: value for name, value in vars(self).items() if not isinstance(value, list)}
        lists = (
            f'"{name}": [\n' + ",\n".join(f"  {json.dumps(vars(record))}" for record in records) + "\n]"
            for name, records in (("steps", self.steps), ("packages", self.packages))
        )
        return ",\n".join([json.dumps(head).removesuffix("}"), *lists]) + "}\n"

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        steps = [StepRecord(**each) for each in document["steps"]]
        packages = [PackageRecord(**each) for each in document["packages"]]
        return cls(steps, packages, *(document[name] for name in ("exit_status", "id", "time", "until")))


@dataclass(frozen=True)
class PendingStep:
    stage: str
    action: Literal["build", "fetch", "fail"]
    reason: str


@dataclass(frozen=True)
class PackageStatus:
    """What a build would do for one model on one target."""

    model: str
    target: str | None
    state: Literal["current", "stale", "broken"]
    causes: list[str]
    """The files, settings and versions that changed, or the errors."""
    steps: list[PendingStep]


@dataclass(frozen=True)
class Reproduction:
    """How one package came out of a rebuild without the cache."""

    model: str
    target: str | None
    outcome: Literal["identical", "differs", "failed"]
    stage: str | None = None
    cause: str = ""
