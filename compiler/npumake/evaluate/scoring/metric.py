"""What a metric's file defines. A metric scores the float model and the package alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from npumake.config.data import Evaluation
from npumake.config.preprocessing import PreprocessingStep
from npumake.data.samples import Prepared, Sample
from npumake.errors import NpumakeError, listing
from npumake.evaluate.detection.decoder import HeadDecoder, find_decoder
from npumake.evaluate.detection.heads import Outputs
from npumake.graph.alphabet import Alphabet
from npumake.graph.language import Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array

JACKKNIFE_GROUPS = 8
TEXT = "text"
"""The one output that a metric gets of an encoder-decoder: all that it writes for a sample."""

StepResult = tuple[Prepared, Outputs]
"""One call of a model. A sequence, or a clip of several windows, has several."""


@dataclass(frozen=True)
class ScoringTask:
    """The model and the samples that a metric is made for."""

    graph: Graph
    steps: Sequence[PreprocessingStep]
    evaluation: Evaluation
    samples: Sequence[Sample]
    examples: Callable[[], Iterable[Outputs]]
    """Gives the float model's outputs for each sample in turn, for a metric that must work out their form."""

    @cached_property
    def decoder(self) -> HeadDecoder | None:
        return find_decoder(self.graph, self.evaluation.decoder)

    @cached_property
    def has_encoder(self) -> bool:
        """Whether the model is an encoder-decoder, which is scored by its text."""
        return bool((decoder := Decoder.of(self.graph.metadata)) and decoder.encoded)

    @property
    def writes_text(self) -> bool:
        return self.has_encoder or Alphabet.of(self.graph.metadata) is not None

    @property
    def source(self) -> Path:
        """Where the labels are, for messages."""
        return self.evaluation.labels or self.evaluation.data.sources[0]

    def own_files(self) -> list[Path]:
        """The samples' files, for labels that are found by a file's name."""
        if stacks := {str(sample.file): None for sample in self.samples if sample.row is not None}:
            raise NpumakeError(
                f"{listing(stacks, most=3)}: holds several samples\n  for this metric, give a file for each"
            )
        return [sample.file for sample in self.samples]


class Metric(ABC):
    """Compares a model's answers with labels or, where there are none, with the float model's answers.

    Any thread may call `answer`, `label`, `as_label` and `match`. Scores are in points.
    """

    name: str
    """Of the score that gates check."""
    agreement: ClassVar[tuple[str, str]]
    """Without labels: the score that is reported, and what it is called then."""
    reading: str
    """How the outputs are understood."""
    has_labels: bool
    needs_labels: ClassVar[bool] = True
    """False where the score against the float model is the metric itself."""
    is_lower_better: ClassVar[bool] = False
    reads: ClassVar[tuple[str, ...]] = ("labels",)
    """The keys under `evaluation` that it has a use for."""

    @abstractmethod
    def __init__(self, task: ScoringTask) -> None:
        """Read the labels, if there are any. Raise an error if the model's outputs do not suit the metric."""

    @abstractmethod
    def answer(self, prepared: Prepared, outputs: Outputs) -> Any:
        """What a model says of one sample. It must not change `outputs`."""

    def answer_to_steps(self, steps: Sequence[StepResult]) -> Any:
        """What a model says of a sample that may take several calls. Most metrics read the last."""
        return self.answer(*steps[-1])

    def label(self, index: int, prepared: Prepared) -> Any:
        """The right answer for the sample at `index`. Only a metric that has labels is asked."""
        raise NotImplementedError

    def as_label(self, answer: Any) -> Any:
        """The float model's answer, taken as the right one."""
        return answer

    @abstractmethod
    def match(self, label: Any, answer: Any) -> Any:
        """Reduce a label and an answer to a small record. The records of all the samples are kept."""

    @abstractmethod
    def score(self, records: Sequence[Any]) -> dict[str, float]:
        """The scores by name, of all the records or of a part of them. NaN if those give nothing to score."""

    def check_float(self, records: Sequence[Any], scores: Mapping[str, float]) -> None:  # noqa: B027 (optional)
        """Raise an error if the float model's scores on the labels are near chance."""

    def estimates(self, records: Sequence[Any], scores: Mapping[str, float]) -> dict[str, Array]:
        """For each score, independent estimates of it, whose spread tells how far it would move on other samples.

        These are the pseudo-values of a jackknife, which leaves out a group of the samples at a time.
        """
        if (groups := min(len(records), JACKKNIFE_GROUPS)) < 2:
            return {}
        rest = [self.score([r for n, r in enumerate(records) if n % groups != left]) for left in range(groups)]
        return {name: groups * scores[name] - (groups - 1) * np.array([each[name] for each in rest]) for name in scores}

    def trials(self, records: Sequence[Any]) -> int | None:
        """For a score that counts hits and misses, how many there are."""
        return None


class MeanMetric(Metric):
    """A metric whose scores are means over the samples. Each record has one sample's scores by name."""

    def score(self, records: Sequence[Any]) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self.estimates(records, {}).items()}

    def estimates(self, records: Sequence[Any], scores: Mapping[str, float]) -> dict[str, Array]:
        return {name: np.array([each[name] for each in records]) for name in records[0]}
