"""YOLOX, and YOLOv6's decoded form. A row has the box, the objectness, and a score for each class.

A raw box is its offset from the cell and the logarithm of its size, both in strides.
"""

from dataclasses import dataclass, replace

import numpy as np

from npumake.evaluate.detection.grids import GridHead, find_maps, find_table, follow_grid, strides_for, table_of
from npumake.evaluate.detection.heads import HeadFit, Probe, are_faint, are_probabilities, around
from npumake.evaluate.detection.objects import Objects
from npumake.numerics import Array

_MOST_OFFSET = 4
"""In strides. Decoded centres are pixels, and far larger."""


@dataclass(frozen=True, kw_only=True)
class YoloXHead(GridHead):
    usual_input = "BGR", "0 to 255", "top-left letterbox"

    def scores(self, table: Array) -> Array:
        return self.probabilities(table[:, 4:5]) * self.probabilities(table[:, 5:])

    def objects(self, rows: Array, which: Array, scores: Array, classes: Array) -> Objects:
        if not self.strides:
            return Objects(around(self.pixels(rows[:, :2]), self.pixels(rows[:, 2:4])), scores, classes)
        cells, strides = self.cells[which, :2], self.cells[which, 2:]
        with np.errstate(over="ignore", invalid="ignore"):
            return Objects(around((rows[:, :2] + cells) * strides, np.exp(rows[:, 2:4]) * strides), scores, classes)


def fit(probe: Probe) -> HeadFit | None:
    """A decoded table is never certain: it could be YOLOv8's, transposed, with one more class."""
    found = find_table(probe, channels_last=True) or find_maps(probe)
    if found is None or found.prototypes:
        return None
    if len(found.tensors[0]) > 1:  # The box, the objectness and the scores are apart.
        widths = [table_of(probe.outputs, [[name]], found.channels_last).shape[1] for name in found.tensors[0]]
        if len(widths) != 3 or not {1, 4} <= set(widths):
            return None
        order = [widths.index(4), widths.index(1)]
        order += [n for n in range(3) if n not in order]
        found = replace(found, tensors=[[level[n] for n in order] for level in found.tensors])
    table = table_of(probe.outputs, found.tensors, found.channels_last)
    if table.shape[1] < 6:
        return None
    on_grid, logits = follow_grid(table[:, :2], probe.size), not are_probabilities(table[:, 4:])
    is_raw = not on_grid and bool(np.median(np.abs(table[:, :2])) < _MOST_OFFSET)
    if is_raw and not found.strides:
        found = replace(found, strides=[*strides_for(probe.size, len(table))])
    fractions = on_grid and bool(table[:, :2].max() < 2)
    head = YoloXHead(size=probe.size, classes=table.shape[1] - 5, logits=logits, fractions=fractions, **found.layout)
    is_table = len(found.tensors) == 1
    return HeadFit(head, is_raw and is_table and bool(found.strides) and not logits and are_faint(table[:, 4:5]))
