"""Which samples are used, and how a package is scored on them."""

from dataclasses import dataclass, field
from pathlib import Path

CHECKED_SAMPLES = 4
BOX_METRICS = ("map", "map50")
PERPLEXITY = "perplexity"
METRICS = ("top1", *BOX_METRICS, PERPLEXITY)


@dataclass(frozen=True)
class Data:
    """Folders, files and lists of samples, of which a representative `limit` are used."""

    sources: tuple[Path, ...]
    limit: int | None = None

    def for_check(self, are_passages: bool) -> "Data":
        """The few of these samples on which a package is checked. One passage holds hundreds of predictions."""
        return Data(self.sources, 1 if are_passages else min(self.limit or CHECKED_SAMPLES, CHECKED_SAMPLES))


@dataclass(frozen=True)
class Function:
    """A function in a user's Python file."""

    file: Path
    name: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @classmethod
    def parse(cls, written: str) -> "Function":
        file, _, name = written.rpartition(":")
        return cls(Path(file), name)


@dataclass(frozen=True)
class Evaluation:
    data: Data
    held_out: bool = False
    """Whether `data` is the calibration's, of which only the held-out tenth is for evaluation."""
    metric: str | Function | None = None
    labels: Path | None = None
    postprocess: Function | None = None
    part: slice = field(default_factory=lambda: slice(None))
    """Which of these samples are used, counted in the order in which they were chosen."""
    picked: tuple[int, ...] | None = None
    """If set, only these of that part are used: positions in the order of their files, the most wanted first."""

    @property
    def scores_boxes(self) -> bool:
        return self.metric in BOX_METRICS
