"""Works out how a model that ends in NMS lays out its detections, from the shapes and values of its outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from npumake.config.data import decoder_families
from npumake.errors import NpumakeError, listing
from npumake.evaluate.detection.heads import Outputs
from npumake.numerics import Array

COLUMNS = ("x1", "y1", "x2", "y2", "score", "class")
FORMS = (
    ("x1 y1 x2 y2 score class",),
    ("class score x1 y1 x2 y2",),
    ("batch x1 y1 x2 y2 class score",),
    ("batch x1 y1 x2 y2 score class",),
    ("x1 y1 x2 y2 score", "class"),
    ("batch class x1 y1 x2 y2", "score"),
    ("x1 y1 x2 y2", "score", "class"),
)
"""The columns of each output. A further output may count the rows that are in use."""
FEWEST_SAMPLES = 8
_REMEDY = (
    f"name the head's family in  evaluation.decoder  ({', '.join(decoder_families())}), or set  "
    "evaluation: {postprocess: FILE.py:FUNCTION}  to a function that takes the outputs by name, and returns "
    "rows of x1, y1, x2, y2, score, class in the input's pixels"
)


@dataclass(frozen=True, eq=False)
class Reading:
    columns: Mapping[str, Sequence[str]]
    """By output."""
    count: str | None
    batch: int
    """A model with a fixed batch is given so many copies of each photo. The first is read."""

    def __str__(self) -> str:
        parts = [f'"{name}" as {", ".join(columns)}' for name, columns in self.columns.items()]
        return "; ".join(parts + ([f'"{self.count}" as the count'] if self.count else []))

    def rows(self, outputs: Outputs) -> Array | None:
        """Return the detections as rows of COLUMNS, without padding, or None if the shapes do not fit this reading."""
        table: dict[str, Array] = {}
        for name, columns in self.columns.items():
            array = np.asarray(outputs[name], np.float64)
            if len(columns) > 1 and array.size and array.shape[-1:] != (len(columns),):
                return None
            table |= zip(columns, array.reshape(-1, len(columns)).T, strict=True)
        if len({len(column) for column in table.values()}) > 1:
            return None
        rows = np.stack([table[column] for column in COLUMNS], axis=1)
        rows = rows[table["batch"] == 0] if "batch" in table else rows[: len(rows) // self.batch]
        if self.count:
            counts = np.ravel(outputs[self.count])
            if len(counts) != self.batch or counts[0] not in range(len(rows) + 1):
                return None
            rows = rows[: int(counts[0])]
        return np.asarray(rows[(rows[:, 4] > 0) & (rows[:, 5] >= 0)])


def choose_reading(names: Sequence[str], batch: int, examples: Iterable[Outputs]) -> Reading:
    """Find the one reading under which the examples are detections, taking no more of them than needed."""
    found: dict[Reading, list[Array]] = {reading: [] for reading in _readings(names, batch)}
    shapes, fitting = "", []
    for number, outputs in enumerate(examples, 1):
        shapes = listing(f'"{name}" {list(np.shape(outputs[name]))}' for name in names)
        found = {each: [*seen, rows] for each, seen in found.items() if (rows := each.rows(outputs)) is not None}
        filled = {each: np.concatenate(seen) for each, seen in found.items() if any(map(len, seen))}
        fitting = [each for each, rows in filled.items() if _are_detections(rows)]
        if not found or (filled and number >= FEWEST_SAMPLES):
            break
    else:
        if found and not any(len(rows) for seen in found.values() for rows in seen):
            raise NpumakeError("the float model detects nothing in any evaluation photo\n  check compile.preprocessing")
    if len(fitting) > 1:
        raise NpumakeError(f"the outputs could be read in two ways: {fitting[0]}; or {fitting[1]}\n  {_REMEDY}")
    if not fitting:
        raise NpumakeError(
            f"the outputs {shapes} are not detections in a known form, with corners in pixels, scores up to 1 "
            f"and whole classes\n  {_REMEDY}"
        )
    return fitting[0]


def lone_detections(outputs: Outputs, batch: int) -> Array | None:
    """Read a single sample's outputs as detections. Return None unless they are empty or read in just one way."""
    if any(array.dtype.kind not in "fiub" for array in outputs.values()):
        return None
    found = [rows for reading in _readings(list(outputs), batch) if (rows := reading.rows(outputs)) is not None]
    fitting = [rows for rows in found if len(rows) and _are_detections(rows)]
    if fitting:
        return fitting[0] if all(np.array_equal(rows, fitting[0]) for rows in fitting) else None
    return found[0] if found and not any(map(len, found)) else None


def _readings(names: Sequence[str], batch: int) -> Iterator[Reading]:
    for form in FORMS:
        if len(names) - len(form) in (0, 1):
            for order in permutations(names):
                columns = {name: _as_named(name, each).split() for name, each in zip(order, form, strict=False)}
                yield Reading(columns, order[-1] if len(order) > len(form) else None, batch)


def _as_named(output: str, columns: str) -> str:
    """Swap x and y in the columns if the output's name says so. The values cannot tell the order."""
    return columns.replace("x1 y1 x2 y2", "y1 x1 y2 x2") if "y1x1y2x2" in output.lower() else columns


def _are_detections(rows: Array) -> bool:
    """Whether rows look like detections: mostly upright boxes in pixels, scores up to 1, and whole classes."""
    boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5]
    upright = np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1))
    return bool(upright > 0.9 and boxes.max() > 2 and scores.max() <= 1.001 and (classes == np.rint(classes)).all())
