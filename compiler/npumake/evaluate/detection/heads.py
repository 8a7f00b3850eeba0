"""What a decoder's file defines: a `Head`, and a function `fit` that describes a model's head from a `Probe`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from npumake.config.data import DecoderSetting, ObjectKind
from npumake.config.preprocessing import Size
from npumake.evaluate.detection.objects import Objects
from npumake.numerics import Array

Outputs = Mapping[str, Array]

_FAINT = 0.1
"""A score under this means that nothing is there."""


@dataclass(frozen=True)
class Probe:
    """What a model gives for an input of zeros. Its boxes then follow the grid, and its scores are faint."""

    size: Size
    outputs: Outputs
    """The float outputs, without their batch axis."""
    setting: DecoderSetting

    def of_rank(self, rank: int) -> dict[str, Array]:
        return {name: array for name, array in self.outputs.items() if array.ndim == rank}


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """All that is needed to decode one model's outputs. Its fields are JSON values, which the package stores."""

    usual_input: ClassVar[tuple[str, str, str]] = ("RGB", "0 to 1", "letterbox")
    """The colours, the range and the fit that the family's models usually take, as `Convention` names them."""
    size: Size
    classes: int
    kind: ObjectKind = ObjectKind.BOXES
    keypoints: int = 0

    @property
    @abstractmethod
    def form(self) -> str:
        """The outputs that it reads and their layout, in words."""

    @abstractmethod
    def candidates(self, outputs: Outputs, min_score: float) -> Objects:
        """The objects that score over `min_score`, from the outputs of one sample without their batch axis."""

    @property
    def overlaps(self) -> bool:
        """Whether it finds an object several times, and so needs non-maximum suppression."""
        return True


class HeadFit(NamedTuple):
    head: Head
    is_certain: bool
    """Whether the outputs could be no other family's. If not, the head is used only when the user names it."""


def are_probabilities(values: Array) -> bool:
    return bool(values.size and values.min() >= -1e-3 and values.max() <= 1.001)


def are_faint(values: Array) -> bool:
    """Whether values are the scores of an empty picture, as probabilities or as their logits."""
    typical = np.median(values, axis=0)
    return bool(values.size and np.mean((typical if are_probabilities(values) else sigmoid(typical)) < _FAINT) > 0.9)


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def around(centres: Array, sizes: Array) -> Array:
    """Rows of x1, y1, x2, y2 for boxes with these centres, widths and heights."""
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
