"""A float score near chance is an error, and a low score that is not near chance is none."""

import numpy as np
import pytest

from npumake import NpumakeError
from npumake.evaluate.scoring.chance import check_folder_numbers, check_perplexity, check_top1


def answers(labels, right, classes):
    """Right for about this share of the labels, and otherwise the next class."""
    return [label if number * 0.618 % 1 < right else (label + 1) % classes for number, label in enumerate(labels)]


TEN = np.repeat(np.arange(10), 20).tolist()
TWO = [0, 1] * 100
SKEWED = [0] * 190 + [1] * 10


@pytest.mark.parametrize(
    ("predicted", "labels", "classes", "said"),
    [
        ([label + 1 for label in TEN], TEN, 1001, r"answers are the label \+1"),
        ([label * 97 for label in TEN], TEN, 1000, "top1 of 10.0 .*subset of the classes"),  # The first is right.
        ([3] * 200, TEN, 10, "compile.preprocessing"),
        (answers(TWO, 0.53, 2), TWO, 2, "chance gives 50"),
        ([0] * 200, SKEWED, 2, "top1 of 95.0"),
        ([5, 6], [1, 2], 10, "too few samples"),
    ],
)
def test_top1_near_chance_names_the_causes(predicted, labels, classes, said):
    with pytest.raises(NpumakeError, match=rf"(?s)eval\.csv: the float model scores near chance.*{said}"):
        check_top1(predicted, labels, classes, "eval.csv")


def test_weak_models_small_sets_and_skewed_classes_pass():
    for predicted, labels, classes in [
        (answers(TEN, 0.3, 10), TEN, 10),
        (answers(TWO, 0.65, 2), TWO, 2),
        ([0, 1, 1, 0], [0, 1, 0, 1], 2),
        ([0] * 188 + [1] * 10 + [0] * 2, SKEWED, 2),
        ([7] * 20, [7] * 20, 1000),
        ([1], [1], 2),
    ]:
        assert check_top1(predicted, labels, classes, "eval.csv") is None


def test_folders_with_a_gap_in_their_classes_are_refused():
    labels, folders = [0] * 5 + [1] * 5 + [2] * 5, ["airplane", "automobile", "truck"]
    check_folder_numbers(labels, labels, folders, "eval")
    with pytest.raises(NpumakeError, match=r'"truck" is numbered 2 .* for class 9'):
        check_folder_numbers(labels[:10] + [9] * 5, labels, folders, "eval")


def test_perplexity_is_judged_by_the_vocabulary():
    check_perplexity(2000, 50257, "text")
    check_perplexity(1.5, 4, "text")
    with pytest.raises(NpumakeError, match=r"(?s)chance gives 50,257.*tokenizer"):
        check_perplexity(30000, 50257, "text")
