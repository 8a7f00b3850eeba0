"""What a build and its workers tell each other, through files in the run's folder."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from npumake.files import write_bytes
from npumake.fleet.keys.ingredients import Ingredients
from npumake.fleet.stages.stage import Spec


class _Message:
    """A record in a file. It is pickled, since it lasts for one build, whose own processes alone read it."""

    def write(self, file: Path) -> None:
        write_bytes(file, pickle.dumps(self))

    @classmethod
    def read(cls, file: Path) -> Self:
        message: Self = pickle.loads(file.read_bytes())
        return message


@dataclass(frozen=True)
class StepOrder:
    """All that a worker needs to run one step and store its result."""

    key: str
    """As it was planned."""
    awaits: tuple[str, ...]
    """The keys of the steps in this run that must have succeeded."""
    store: Path
    lease: Path
    stage: str
    spec: Spec
    upstream: dict[str, str]
    """The planned key of each step that it needs, by stage."""
    import_key: str
    """The planned key of the model's import."""
    ingredients: Ingredients
    digest: str
    """Of the ingredients."""
    sources: dict[str, str]
    code: dict[str, str]
    """The digests that the user's files and npumake's modules had when the step was planned."""
    user_code: tuple[str, ...]
    """Empty unless the step is watched."""


@dataclass(frozen=True)
class JobOrder(_Message):
    """The steps of one stage that one job runs. The job has the key of the first as its name."""

    steps: tuple[StepOrder, ...]
    hides_failures: bool
    """Whether it succeeds whatever becomes of its steps, since other steps in it, or in a later job, must still run."""


@dataclass
class Outcome(_Message):
    """What a step tells the build that started it."""

    key: str
    """Of its entry in the store. It differs from the job's name where a watched step had to run first."""
    status: Literal["built", "shared", "unchanged", "failed"] = "failed"
    dependencies: Ingredients = field(default_factory=dict)
    error: str | None = None
    exit_status: int = 1
    seconds: float = 0


@dataclass(frozen=True)
class StepSize:
    """What a step's cost is estimated from."""

    import_entry: str
    """The path in the store of the model's import, under its planned key."""
    source_bytes: int
    samples: int
    is_fork_safe: bool
    """False where it loads a framework, which is not safe after a fork."""


@dataclass(frozen=True)
class ListedJob:
    """What Snakemake's rules need to schedule a job."""

    stage: str
    needs: list[str]
    """The names of the run's jobs that must end first."""
    steps: list[StepSize]


@dataclass(frozen=True)
class JobList(_Message):
    jobs: dict[str, ListedJob]
    """By name."""
