"""Refuses a float score that is near chance, since no loss from quantization could show beside it."""

import math
from collections import Counter
from collections.abc import Sequence

from npumake.errors import NpumakeError

LEAST_MAP50 = 2
LEAST_PSNR = 10
"""In dB. Two unrelated photos have about this."""
LEAST_SKILL = 0.1
"""Of the way from chance to a perfect top-1 score. A model that gets no further is near chance."""
WORKING_SKILL = 0.5
"""A small set is blamed only if a model that gets this far would hardly ever score so low on it."""
UNLIKELY = 0.05
LEAST_LIKELIHOOD_GAIN = 4
"""A language model must find the next token at least so many times likelier than a uniform guess does."""
FEW_SAMPLES = 8

_PREPROCESSING = "compile.preprocessing is not the model's own: check the range, mean, std and channel order"


def check_top1(predicted: Sequence[int], labels: Sequence[int], classes: int, source: object) -> None:
    """Raise an error if the float model's classes match the labels from `source` about as well as guesses would."""
    count, right = len(labels), sum(ours == theirs for ours, theirs in zip(predicted, labels, strict=True))
    chance = _chance_of_a_match(predicted, labels, classes)
    near_chance = right / count < chance + LEAST_SKILL * (1 - chance) or _at_most(right - 1, count, chance) < 0.99
    conclusive = _at_most(right, count, chance + WORKING_SKILL * (1 - chance)) < UNLIKELY
    if right and not (near_chance and conclusive):
        return
    causes = [
        f"the labels number the classes otherwise than the model, which has {classes}. Class folders are numbered "
        "from 0 by name, so for a subset of the classes, give the model's list of them as evaluation.classes, "
        "or name each folder by its class number",
        "the model has a background class, or counts from 1: shift the labels to match",
        _PREPROCESSING,
    ]
    if shift := _likely_shift(predicted, labels):
        causes.insert(0, f"most of the model's answers are the label {shift:+}: shift the labels to match")
    if count < FEW_SAMPLES:
        causes.append("there are too few samples to score on: give more")
    score = f"a top1 of {100 * right / count:.1f} on {count} sample(s), where chance gives {100 * chance:.1f}"
    raise _near_chance(source, score, causes)


def check_folder_numbers(
    predicted: Sequence[int], labels: Sequence[int], folders: Sequence[str], source: object
) -> None:
    """Raise an error if folders that are numbered by name show themselves to be a subset of the model's classes.

    The folders before the first gap are numbered rightly, so the score can be well above chance and still be wrong.
    """
    answers: dict[int, Counter[int]] = {label: Counter() for label in labels}
    for answer, label in zip(predicted, labels, strict=True):
        answers[label][answer] += 1
    for label, counts in sorted(answers.items()):
        usual, times = counts.most_common(1)[0]
        if usual >= len(folders) and not counts[label] and times >= max(counts.total() * 0.75, FEW_SAMPLES / 2):
            raise NpumakeError(
                f'{source}: the folder "{folders[label]}" is numbered {label} by its name, but the float model takes '
                f"{times} of its {counts.total()} samples for class {usual}, so the folders seem to be a subset of "
                "its classes\n  give the model's list of them as evaluation.classes, or name each folder by its "
                "class number"
            )


def check_map50(score: float, source: object) -> None:
    """Raise an error if the float model finds next to none of the objects that `source` labels."""
    if score < LEAST_MAP50:
        causes = [
            "the labels number the classes otherwise than the model, as with a background class or COCO's 91 ids",
            "the boxes are not x1, y1, x2, y2 in the input's pixels: set or mend evaluation.decoder or postprocess",
            _PREPROCESSING,
        ]
        raise _near_chance(source, f"an mAP50 of only {score:.2f}", causes)


def check_pixels(right: float, chance: float, source: object) -> None:
    """Raise an error if the float model's share of right pixels is about the share that `chance` gives."""
    if right < chance + LEAST_SKILL * (1 - chance) and chance < 1:
        causes = [
            "the masks number the classes otherwise than the model, as with or without a background class",
            _PREPROCESSING,
        ]
        raise _near_chance(source, f"{right:.1%} of the pixels right, where chance gives {chance:.1%}", causes)


def check_psnr(decibels: float, source: object) -> None:
    """Raise an error if the float model's pictures are no nearer to those of `source` than any other would be."""
    if decibels < LEAST_PSNR:
        causes = ["the output is not in the range and the channel order of the input", _PREPROCESSING]
        raise _near_chance(source, f"a PSNR of only {decibels:.1f} dB", causes)


def check_words(right: float, source: object) -> None:
    """Raise an error if the float model writes next to none of the words of the transcripts in `source`."""
    if right < LEAST_SKILL:
        causes = [
            "the transcripts are those of other clips, or another column of the table holds them",
            "the model does not know the clips' language, or writes it in another script",
            "the weights are untrained, or were not all loaded",
        ]
        raise _near_chance(source, f"only {right:.1%} of the words right", causes)


def check_perplexity(perplexity: float, vocabulary: int, source: object) -> None:
    """Raise an error if the float model predicts the text of `source` about as well as a uniform guess."""
    if perplexity * min(LEAST_LIKELIHOOD_GAIN, math.sqrt(vocabulary)) > vocabulary:
        causes = [
            "the weights are untrained, or were not all loaded",
            "the tokenizer is not the one that the model was trained with",
            "the samples are not text of a kind that the model knows",
        ]
        raise _near_chance(source, f"a perplexity of {perplexity:,.1f}, where chance gives {vocabulary:,}", causes)


def _chance_of_a_match(predicted: Sequence[int], labels: Sequence[int], classes: int) -> float:
    """Return chance top-1: the better of guessing a labelled class, and of shuffling the model's answers."""
    present, answers = Counter(labels), Counter(predicted)
    if len(present) == 1:
        return 1 / classes
    return max(1 / len(present), sum(n * answers[label] for label, n in present.items()) / len(labels) ** 2)


def _at_most(successes: int, trials: int, rate: float) -> float:
    """The binomial distribution's cumulative probability."""
    from scipy.special import bdtr

    return float(bdtr(successes, trials, rate)) if successes >= 0 else 0.0


def _likely_shift(predicted: Sequence[int], labels: Sequence[int]) -> int:
    """The amount by which most answers exceed their labels, or 0 if there is no such amount."""
    shift, times = Counter(ours - theirs for ours, theirs in zip(predicted, labels, strict=True)).most_common(1)[0]
    return shift if len(set(labels)) > 2 and times > len(labels) / 2 else 0


def _near_chance(source: object, score: str, causes: Sequence[str]) -> NpumakeError:
    lines = [
        f"{source}: the float model scores near chance, so no loss could show: it has {score}",
        "the likely causes:",
    ]
    return NpumakeError("\n  ".join([*lines, *(f"- {cause}" for cause in causes)]))
