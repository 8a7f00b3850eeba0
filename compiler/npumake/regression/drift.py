"""Tells from two sketches how far a model's outputs have moved on the samples that both have."""

import math
import struct
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from npumake.config.figures import SKETCH_BUCKETS, SKETCH_VIEWS, SketchFigures, TensorSketch
from npumake.regression.stored import texts, typed

CHANNEL_LEEWAY = 5
"""How many times further than a whole tensor one of its channels may drift."""
_WHOLE_VIEWS = 2

Sums = list[tuple[float, ...]]


@dataclass(frozen=True)
class Drift:
    tensor: str
    percent: float
    """The root mean square of the change, beside that of the tensor. Of class numbers, the share that changed."""
    samples: int
    shapes: tuple[list[int], list[int]]
    is_of_a_channel: bool
    """Whether `percent` is of the one channel that changed most, and not of the whole tensor."""

    @property
    def leeway(self) -> int:
        """What the tolerance is multiplied by."""
        return CHANNEL_LEEWAY if self.is_of_a_channel else 1


def largest_drift(before: SketchFigures, now: SketchFigures) -> Drift | None:
    """The drift that comes nearest to its tolerance, or None if the sketches have no sample in common."""
    common = [
        (before["samples"].index(each), place) for place, each in enumerate(now["samples"]) if each in before["samples"]
    ]
    if not common:
        return None
    drifts = (each for old, new in _pairs(before["tensors"], now["tensors"]) for each in _drifts(old, new, common))
    return max(drifts, key=lambda each: each.percent / each.leeway, default=None)


def _pairs(before: Sequence[TensorSketch], now: Sequence[TensorSketch]) -> Iterator[tuple[TensorSketch, TensorSketch]]:
    """Pair tensors by name, and the rest in order, since a new export may rename them."""
    old, new = ({each["name"]: each for each in side} for side in (before, now))
    yield from ((old[name], new[name]) for name in new if name in old)
    yield from zip((old[n] for n in old if n not in new), (new[n] for n in new if n not in old), strict=False)


def _drifts(old: TensorSketch, new: TensorSketch, common: Sequence[tuple[int, int]]) -> Iterator[Drift]:
    def drift(share: float, is_of_a_channel: bool = False) -> Drift:
        return Drift(new["name"], 100 * share, len(common), (old["shape"], new["shape"]), is_of_a_channel)

    if math.prod(old["shape"]) != math.prod(new["shape"]) or old["are_choices"] != new["are_choices"]:
        yield drift(math.inf)
        return
    sums = _sums(old), _sums(new)
    for view in range(SKETCH_VIEWS):
        before, now = ([side[SKETCH_VIEWS * pair[n] + view] for pair in common] for n, side in enumerate(sums))
        if new["are_choices"]:
            yield drift(min(_distance(before, now) ** 2 / 2, 1))
        elif view < _WHOLE_VIEWS:
            yield drift(_distance(before, now))
        elif _squeezed(old) == _squeezed(new):
            yield drift(_outstanding(before, now), is_of_a_channel=True)


def _distance(before: Sums, now: Sums) -> float:
    """As a share of the longer of the two."""
    old, new = ([x for sample in side for x in sample] for side in (before, now))
    return math.dist(old, new) / (max(math.hypot(*old), math.hypot(*new)) or 1)


def _outstanding(before: Sums, now: Sums) -> float:
    """How much further the channels of one sum have moved than chance explains, given how far the others have.

    The typical sum's square is taken off four times over, or more with few samples, whose squares spread further.
    """
    by_bucket = zip(zip(*before, strict=True), zip(*now, strict=True), strict=True)
    squares = [math.dist(old, new) ** 2 / len(before) for old, new in by_bucket]
    return math.sqrt(max(max(squares) - max(4, 32 / len(before)) * median(squares), 0))


def _squeezed(sketch: TensorSketch) -> list[int]:
    return [size for size in sketch["shape"] if size != 1]


def _sums(sketch: TensorSketch) -> Sums:
    """Each sample's views in turn."""
    return list(struct.iter_unpack(f"<{SKETCH_BUCKETS}f", b64decode(sketch["sums"], validate=True)))


def checked_sketch(written: Any) -> SketchFigures:
    """Read a baseline's sketch. Raise what `Format.reading` reports as damage."""
    sketch: SketchFigures = {"samples": texts(written["samples"]), "tensors": []}
    for each in typed(written["tensors"], list):
        shape = [typed(size, int) for size in each["shape"]]
        sums = typed(each["sums"], str)
        if len(b64decode(sums, validate=True)) != 4 * SKETCH_BUCKETS * SKETCH_VIEWS * len(sketch["samples"]):
            raise ValueError("a sketch has the wrong length")
        sketch["tensors"].append(
            {
                "name": typed(each["name"], str),
                "shape": shape,
                "are_choices": typed(each["are_choices"], bool),
                "sums": sums,
            }
        )
    return sketch
