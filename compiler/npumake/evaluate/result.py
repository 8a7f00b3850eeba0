"""The result of comparing a package with its float model, and its form in eval.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from npumake.config.figures import LOWEST_OUTPUT, MetricFigures, PackageFigures, ScoreFigures, SketchFigures

VERSION = 1


@dataclass(frozen=True)
class OutputSqnr:
    sqnr_db: float
    slices: Mapping[str, float] = field(default_factory=dict)
    """For an output that is a concatenation, the SQNR of each part."""

    def to_data(self) -> dict[str, Any]:
        return {"sqnr_db": self.sqnr_db} | ({"slices": self.slices} if self.slices else {})


@dataclass(frozen=True)
class SampleSqnr:
    name: str
    index: int
    """The sample's position among the evaluation's samples, in the order of their files and rows."""
    sqnr_db: float


@dataclass(frozen=True)
class Score:
    """One score of the float model and of the package."""

    float_model: float
    quantized: float
    drop: float
    """How much worse the package is: in points, or for a perplexity in per cent."""
    drop_interval: Sequence[float] | None = None
    quantized_interval: Sequence[float] | None = None
    """Where each figure would be on other samples like these, with 95% confidence. None where that is not known."""

    def to_data(self) -> ScoreFigures:
        return {
            "float": self.float_model,
            "quantized": self.quantized,
            "drop": self.drop,
            "drop_interval": self.drop_interval,
            "quantized_interval": self.quantized_interval,
        }

    @classmethod
    def from_data(cls, data: ScoreFigures) -> Self:
        return cls(data["float"], data["quantized"], data["drop"], data["drop_interval"], data["quantized_interval"])


@dataclass(frozen=True)
class MetricResult:
    name: str
    """The key in `scores` of the score that gates check."""
    scores: Mapping[str, Score]
    reading: str
    """How the outputs were understood."""
    labelled: bool = True
    """False where the float model's answers stood for labels."""

    @property
    def score(self) -> Score:
        return self.scores[self.name]

    def to_data(self) -> MetricFigures:
        scores = {name: score.to_data() for name, score in self.scores.items()}
        return {
            "name": self.name,
            **scores[self.name],
            "scores": scores,
            "reading": self.reading,
            "labelled": self.labelled,
        }

    @classmethod
    def from_data(cls, data: MetricFigures) -> Self:
        scores = {name: Score.from_data(each) for name, each in data["scores"].items()}
        return cls(data["name"], scores, data["reading"], data["labelled"])


@dataclass(frozen=True)
class RunnerResult:
    """The part of an evaluation that one runner did."""

    name: str
    samples: int
    sqnr_db: float
    """Of the first output, on these samples."""
    indices: list[int] | None = None
    """The samples' positions among the evaluation's. None for the last runner, which took all the rest."""


@dataclass(frozen=True)
class EvaluationResult:
    samples: int
    held_out_from_calibration: bool
    outputs: Mapping[str, OutputSqnr]
    median_sqnr_db: float | None
    worst_samples: list[SampleSqnr]
    """The noisiest first."""
    agreement: float | None
    """The percentage of top classes or next tokens that the two models share. None for other outputs."""
    metric: MetricResult | None
    runners: list[RunnerResult]
    against_float: MetricResult | None = None
    """Without labels: the task's score, with the float model's answers as the labels."""
    metric_error: str | None = None
    """Why the metric that was asked for could not be scored."""
    sketch: SketchFigures | None = None

    @property
    def runner(self) -> str:
        """What ran the NPU's part."""
        *parts, last = self.runners
        said = [f"{each.name} on {each.samples} of {self.samples} samples" for each in parts]
        return ", and ".join([*said, f"{last.name} on the rest"]) if parts else last.name

    @property
    def sqnr_db(self) -> float:
        """The SQNR of the first output."""
        return next(iter(self.outputs.values())).sqnr_db

    @property
    def min_sqnr_db(self) -> float:
        """The SQNR of the noisiest output or slice."""
        return min(db for each in self.outputs.values() for db in (each.sqnr_db, *each.slices.values()))

    @property
    def lowest_output_sqnr_db(self) -> float:
        """The SQNR of the noisiest whole output, which the default gate reads."""
        return min(each.sqnr_db for each in self.outputs.values())

    @property
    def sqnr_figures(self) -> PackageFigures:
        """What the SQNR gates read."""
        return {"min_sqnr_db": self.min_sqnr_db, LOWEST_OUTPUT: self.lowest_output_sqnr_db}

    def to_data(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "runner": self.runner,
            "samples": self.samples,
            "held_out_from_calibration": self.held_out_from_calibration,
            "sqnr_db": self.sqnr_db,
            "min_sqnr_db": self.min_sqnr_db,
            "outputs": {name: each.to_data() for name, each in self.outputs.items()},
            "median_sqnr_db": self.median_sqnr_db,
            "worst_samples": [asdict(each) for each in self.worst_samples],
            "agreement": self.agreement,
            "metric": self.metric and self.metric.to_data(),
            "against_float": self.against_float and self.against_float.to_data(),
            "metric_error": self.metric_error,
            LOWEST_OUTPUT: self.lowest_output_sqnr_db,
            "runners": [asdict(each) for each in self.runners],
            "sketch": self.sketch,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            data["samples"],
            data["held_out_from_calibration"],
            {name: OutputSqnr(**each) for name, each in data["outputs"].items()},
            data["median_sqnr_db"],
            [SampleSqnr(**each) for each in data["worst_samples"]],
            data["agreement"],
            data["metric"] and MetricResult.from_data(data["metric"]),
            [RunnerResult(**each) for each in data["runners"]],
            data["against_float"] and MetricResult.from_data(data["against_float"]),
            data["metric_error"],
            data["sketch"],
        )
