"""YOLO heads give a row of numbers for each cell of a few grids. This finds those rows among a model's outputs."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npumake.config.preprocessing import Size
from npumake.errors import listing
from npumake.evaluate.detection.heads import Head, Outputs, Probe, sigmoid
from npumake.evaluate.detection.objects import Objects
from npumake.numerics import Array

_USUAL_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16, 32, 64))
_LEAST_CORRELATION = 0.7
"""Of decoded centres with their cells. Offsets within a cell have next to none."""


@dataclass(frozen=True, kw_only=True)
class GridHead(Head):
    """A head whose outputs are one table with a row for each cell and anchor, or maps that make up such a table."""

    tensors: Sequence[Sequence[str]]
    """For each stride, the maps whose channels are the columns in turn. A table is a lone entry."""
    channels_last: bool
    strides: Sequence[int] = ()
    """Empty where the model has decoded its boxes."""
    per_cell: int = 1
    logits: bool = False
    """Whether the scores still need a sigmoid."""
    fractions: bool = False
    """Whether decoded places are in fractions of the input, as in exports to TFLite."""
    prototypes: str | None = None

    @property
    def form(self) -> str:
        names = listing((f'"{name}"' for level in self.tensors for name in level), most=3)
        return f"{names} as {'raw' if self.strides else 'decoded'} heads of {self.classes} class(es)"

    @abstractmethod
    def scores(self, table: Array) -> Array:
        """Each row's probability for each class."""

    @abstractmethod
    def objects(self, rows: Array, which: Array, scores: Array, classes: Array) -> Objects:
        """Decode the `rows` of the table that are numbered `which`."""

    def candidates(self, outputs: Outputs, min_score: float) -> Objects:
        table = table_of(outputs, self.tensors, self.channels_last, self.per_cell)
        scores = self.scores(table)
        which = np.flatnonzero(scores.max(1) > min_score)
        rows, scores = table[which].astype(float), scores[which].astype(float)
        found = self.objects(rows, which, scores.max(1), scores.argmax(1))
        if self.prototypes is None:
            return found
        prototypes = channels_first(outputs[self.prototypes], self.size)
        return replace(found, coefficients=rows[:, -len(prototypes) :], prototypes=prototypes)

    def probabilities(self, columns: Array) -> Array:
        return sigmoid(columns) if self.logits else columns

    def pixels(self, places: Array) -> Array:
        """Turn decoded places, with x and y along the last axis, into pixels."""
        return places * self.size[::-1] if self.fractions else places

    @cached_property
    def cells(self) -> Array:
        """For each row of a raw head: its cell's column, row and stride."""
        return np.repeat(cells_of(self.size, self.strides), self.per_cell, axis=0)


def table_of(outputs: Outputs, tensors: Sequence[Sequence[str]], channels_last: bool, per_cell: int = 1) -> Array:
    def rows(array: Array) -> Array:
        if array.ndim == 4:  # [anchor, row, column, channel]
            return np.moveaxis(array, 0, 2).reshape(-1, len(array) * array.shape[-1])
        array = array if channels_last else np.moveaxis(array, 0, -1)
        return array.reshape(-1, array.shape[-1])

    table = np.vstack([np.hstack([rows(outputs[name]) for name in level]) for level in tensors])
    return table.reshape(-1, table.shape[1] // per_cell)


def cells_of(size: Size, strides: Sequence[int], per_cell: int = 1) -> Array:
    """Rows of column, row and stride, in the order of a table. With several anchors, each has all of a grid in turn."""
    grids = (np.indices(_grid(size, stride)).reshape(2, -1)[::-1].T for stride in strides)
    levels = (np.column_stack([grid, np.full(len(grid), stride)]) for grid, stride in zip(grids, strides, strict=True))
    return np.vstack([np.tile(level, (per_cell, 1)) for level in levels])


def _grid(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def strides_for(size: Size, rows: int, per_cell: int = 1) -> tuple[int, ...]:
    """The usual strides whose grids give so many rows. Empty if none do."""
    counts = ((each, per_cell * sum(np.prod(_grid(size, stride)) for stride in each)) for each in _USUAL_STRIDES)
    return next((strides for strides, count in counts if count == rows), ())


def follow_grid(points: Array, size: Size, per_cell: int = 1) -> bool:
    """Whether rows of x and y lie near their cells, as the decoded boxes of an empty picture do."""
    if points.shape[1] != 2 or not (strides := strides_for(size, len(points), per_cell)):
        return False
    cells = cells_of(size, strides, per_cell)
    centres = (cells[:, :2] + 0.5) * cells[:, 2:]
    with np.errstate(all="ignore"):
        return all(np.corrcoef(points[:, axis], centres[:, axis])[0, 1] > _LEAST_CORRELATION for axis in (0, 1))


def channels_first(array: Array, size: Size) -> Array:
    """Lay out a map that covers the input as [channel, row, column]."""
    return array if _stride_of(array.shape[1:], size) else np.moveaxis(array, -1, 0)


def _stride_of(shape: Sequence[int], size: Size) -> int | None:
    return next((stride for stride in (2, 4, 8, 16, 32, 64, 128) if _grid(size, stride) == tuple(shape)), None)


@dataclass(frozen=True)
class FoundTable:
    """The outputs of a probe that hold a head's rows."""

    tensors: list[list[str]]
    channels_last: bool
    strides: list[int]
    """Empty for a table, which does not say."""
    prototypes: str | None
    coefficients: int
    """The count of columns at the end that weigh the prototypes."""

    @property
    def layout(self) -> dict[str, Any]:
        """The fields of a `GridHead` that say where its rows are."""
        return {name: value for name, value in vars(self).items() if name != "coefficients"}


def find_table(probe: Probe, channels_last: bool, per_cell: int = 1) -> FoundTable | None:
    """Find the probe's one table. It is laid out as `channels_last` says, unless the grids say otherwise."""
    tables, maps = probe.of_rank(2), probe.of_rank(3)
    if len(tables) != 1:
        return None
    ((name, table),) = tables.items()
    first, last = (bool(strides_for(probe.size, rows, per_cell)) for rows in table.shape)
    prototypes = next(iter(maps)) if len(maps) == 1 else None
    coefficients = len(channels_first(maps[prototypes], probe.size)) if prototypes else 0
    return FoundTable([[name]], channels_last if first == last else first, [], prototypes, coefficients)


def find_maps(probe: Probe) -> FoundTable | None:
    """Find maps at two strides or more that are alike in their channels, and any prototypes of masks above them."""
    for channels_last in (False, True):
        levels: dict[int | None, dict[str, int]] = defaultdict(dict)
        for name, array in probe.outputs.items():
            cells_first = channels_last and array.ndim == 3
            stride = _stride_of(array.shape[:2] if cells_first else array.shape[1:3], probe.size)
            levels[stride if array.ndim in (3, 4) else None][name] = array.shape[-1 if channels_last else 0]
        if None in levels or len(levels) < 2:
            continue
        strides = sorted(filter(None, levels))
        ordered = [levels[stride] for stride in strides]
        *_, pattern = widths = [[*level.values()] for level in ordered]
        has_prototypes = len(widths[0]) == 1 and widths[0] != pattern
        prototypes, coefficients = next(iter(ordered[0].items())) if has_prototypes else (None, 0)
        if all(sorted(each) == sorted(pattern) for each in widths[has_prototypes:]):
            tensors = [_in_order(level, pattern) for level in ordered[has_prototypes:]]
            return FoundTable(tensors, channels_last, strides[has_prototypes:], prototypes, coefficients)
    return None


def _in_order(widths: dict[str, int], pattern: Sequence[int]) -> list[str]:
    """Order one stride's maps as another's, whose counts of channels are `pattern`."""
    waiting = dict(widths)
    names = []
    for width in pattern:
        names.append(next(name for name, own in waiting.items() if own == width))
        del waiting[names[-1]]
    return names
