"""YOLOv5 and YOLOv7: boxes and masks, from three anchors in each cell.

A row has the box, the objectness, a score for each class, and then a mask's coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake.config.data import ObjectKind
from npumake.errors import ConfigError
from npumake.evaluate.detection.grids import GridHead, find_maps, find_table, follow_grid, table_of
from npumake.evaluate.detection.heads import HeadFit, Probe, are_probabilities, around
from npumake.evaluate.detection.objects import Objects
from npumake.numerics import Array

_PER_CELL = 3
_COCO_ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))


@dataclass(frozen=True, kw_only=True)
class YoloV5Head(GridHead):
    anchors: Sequence[Sequence[float]] = ()
    """Of a raw head: for each stride, the widths and heights in turn, in pixels."""

    @property
    def form(self) -> str:
        return super().form + (", with YOLOv5's anchors for COCO" if self.anchors == _COCO_ANCHORS else "")

    def scores(self, table: Array) -> Array:
        return self.probabilities(table[:, 4:5]) * self.probabilities(table[:, 5 : 5 + self.classes])

    def objects(self, rows: Array, which: Array, scores: Array, classes: Array) -> Objects:
        if not self.strides:
            return Objects(around(self.pixels(rows[:, :2]), self.pixels(rows[:, 2:4])), scores, classes)
        cells, strides, doubled = self.cells[which, :2], self.cells[which, 2:], 2 * self.probabilities(rows[:, :4])
        levels = np.searchsorted(self.strides, strides[:, 0])
        anchors = np.reshape(self.anchors, (-1, self.per_cell, 2))[levels, which % self.per_cell]
        return Objects(around((doubled[:, :2] - 0.5 + cells) * strides, doubled[:, 2:] ** 2 * anchors), scores, classes)


def fit(probe: Probe) -> HeadFit | None:
    """Raw heads are never certain: YOLOv3's and v4's have the same shapes, and their anchors are not in the model."""
    if (found := find_table(probe, channels_last=True, per_cell=_PER_CELL) or find_maps(probe)) is None:
        return None
    table, anchors = table_of(probe.outputs, found.tensors, found.channels_last), probe.setting.anchors or _COCO_ANCHORS
    per_cell = len(anchors[0]) // 2 if found.strides else 1
    if table.shape[1] % per_cell or (classes := table.shape[1] // per_cell - 5 - found.coefficients) < 1:
        return None
    if (
        found.strides
        and probe.setting.family
        and [len(each) for each in anchors] != [2 * per_cell] * len(found.strides)
    ):
        raise ConfigError(
            f"evaluation.decoder: the head has {len(found.strides)} strides, which the anchors do not fit\n"
            "  give  anchors:  a list for each stride, of each anchor's width and height in turn"
        )
    logits = not are_probabilities(table.reshape(len(table) * per_cell, -1)[:, 4 : 5 + classes])
    on_grid = not found.strides and follow_grid(table[:, :2], probe.size, _PER_CELL)
    head = YoloV5Head(
        size=probe.size,
        classes=classes,
        kind=ObjectKind.MASKS if found.prototypes else ObjectKind.BOXES,
        per_cell=per_cell,
        logits=logits,
        fractions=on_grid and bool(table[:, :2].max() < 2),
        anchors=anchors if found.strides else (),
        **found.layout,
    )
    return HeadFit(head, on_grid and not logits)
