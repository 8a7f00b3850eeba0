"""Word error rate: the per cent of words that are replaced, left out or added, over all the samples."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from npumake.config.data import WER
from npumake.data.samples import Prepared
from npumake.data.transcripts import read_transcripts
from npumake.errors import NpumakeError
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.scoring.chance import check_words
from npumake.evaluate.scoring.metric import TEXT, Metric, ScoringTask, StepResult
from npumake.graph.alphabet import Alphabet

_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
"""Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces between words."""


class WordCounts(NamedTuple):
    words: int
    """In the right text."""
    right: int
    errors: int


class WordErrorRate(Metric):
    name, agreement = WER, (WER, WER)
    needs_labels, is_lower_better = False, True

    def __init__(self, task: ScoringTask) -> None:
        if not task.writes_text:
            raise NpumakeError(
                "metric wer needs a model that writes text: a Transformers encoder-decoder, or one trained with CTC\n"
                "  name its folder or repository as the model, or choose another metric"
            )
        if not find_spec("jiwer"):
            raise NpumakeError("metric wer needs the jiwer library\n  install it:  pip install 'npumake[audio]'")
        labels, are_sentences = task.evaluation.labels, any(each.sentence for each in task.samples)
        if labels and are_sentences:
            raise NpumakeError(
                "evaluation.labels: metric wer compares the answers to sentences with the float model's\n"
                "  remove it, or score them with a function of your own"
            )
        # Arrays that share a file have no name by which a transcript could be found.
        are_named = not are_sentences and all(each.row is None for each in task.samples)
        is_read = labels or (task.evaluation.metric and are_named)
        self._transcripts = read_transcripts(labels, task.own_files()) if is_read else []
        self._alphabet, self._output = Alphabet.of(task.graph.metadata), task.graph.outputs[0].name
        self._source, self.has_labels = task.source, bool(self._transcripts)
        written = f'"{self._output}" decoded by CTC' if self._alphabet else "the greedy text"
        self.reading = f"{written}, against {'the transcripts' if self.has_labels else 'that of the float model'}"

    def answer(self, prepared: Prepared, outputs: Outputs) -> str:
        if self._alphabet:
            return self._alphabet.spell(outputs[self._output], prepared.clip_share)
        return str(outputs[TEXT])

    def answer_to_steps(self, steps: Sequence[StepResult]) -> str:
        """The texts of a clip's windows, joined."""
        return " ".join(self.answer(*each) for each in steps)

    def label(self, index: int, prepared: Prepared) -> str:
        return self._transcripts[index]

    def match(self, label: str, answer: str) -> WordCounts:
        from jiwer import process_words

        found = process_words(plain_words(label), plain_words(answer))
        missed = found.substitutions + found.deletions
        return WordCounts(found.hits + missed, found.hits, missed + found.insertions)

    def score(self, records: Sequence[WordCounts]) -> dict[str, float]:
        words = self.trials(records)
        return {WER: 100 * sum(each.errors for each in records) / words if words else math.nan}

    def check_float(self, records: Sequence[WordCounts], scores: Mapping[str, float]) -> None:
        check_words(sum(each.right for each in records) / self.trials(records), self._source)

    def trials(self, records: Sequence[WordCounts]) -> int:
        return sum(each.words for each in records)


def plain_words(text: str) -> str:
    """Fold the text's case, and drop its punctuation. Where a script has no spaces, each character is a word."""

    def plain(character: str) -> str:
        kind = unicodedata.category(character)
        return " " if kind == "Pd" or character == "/" else "" if kind[0] == "P" or kind == "Cf" else character

    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_UNSPACED.sub(r" \1 ", "".join(map(plain, folded))).split())


METRIC = WordErrorRate
