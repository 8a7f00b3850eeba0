"""Tells from two sketches how far a model's outputs have moved on the samples that both have."""

import math
import struct
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from npumake.config.figures import SKETCH_BUCKETS, SketchFigures, TensorSketch
from npumake.regression.stored import texts, typed

_VIEWS = 2


@dataclass(frozen=True)
class Drift:
    tensor: str
    percent: float
    """The root mean square of the change, beside that of the tensor. Of class numbers, the share that changed."""
    samples: int
    shapes: tuple[list[int], list[int]]


def largest_drift(before: SketchFigures, now: SketchFigures) -> Drift | None:
    """None if the sketches have no sample in common."""
    common = [
        (before["samples"].index(each), place) for place, each in enumerate(now["samples"]) if each in before["samples"]
    ]
    drifts = (
        Drift(new["name"], _percent(old, new, common), len(common), (old["shape"], new["shape"]))
        for old, new in _pairs(before["tensors"], now["tensors"])
    )
    return max(drifts, key=lambda each: each.percent, default=None) if common else None


def _pairs(before: Sequence[TensorSketch], now: Sequence[TensorSketch]) -> Iterator[tuple[TensorSketch, TensorSketch]]:
    """Pair tensors by name, and the rest in order, since a new export may rename them."""
    old, new = ({each["name"]: each for each in side} for side in (before, now))
    yield from ((old[name], new[name]) for name in new if name in old)
    yield from zip((old[n] for n in old if n not in new), (new[n] for n in new if n not in old), strict=False)


def _percent(old: TensorSketch, new: TensorSketch, common: Sequence[tuple[int, int]]) -> float:
    if math.prod(old["shape"]) != math.prod(new["shape"]) or old["are_choices"] != new["are_choices"]:
        return math.inf
    sums, shares = (_sums(old), _sums(new)), []
    for view in range(_VIEWS):
        before, now = ([x for pair in common for x in side[_VIEWS * pair[n] + view]] for n, side in enumerate(sums))
        shares.append(math.dist(before, now) / (max(math.hypot(*before), math.hypot(*now)) or 1))
    return 100 * (min(max(shares) ** 2 / 2, 1) if new["are_choices"] else max(shares))


def _sums(sketch: TensorSketch) -> list[tuple[float, ...]]:
    """Each sample's views in turn."""
    return list(struct.iter_unpack(f"<{SKETCH_BUCKETS}f", b64decode(sketch["sums"], validate=True)))


def checked_sketch(written: Any) -> SketchFigures:
    """Read a baseline's sketch. Raise what `Format.reading` reports as damage."""
    sketch: SketchFigures = {"samples": texts(written["samples"]), "tensors": []}
    for each in typed(written["tensors"], list):
        shape = [typed(size, int) for size in each["shape"]]
        sums = typed(each["sums"], str)
        if len(b64decode(sums, validate=True)) != 4 * SKETCH_BUCKETS * _VIEWS * len(sketch["samples"]):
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
