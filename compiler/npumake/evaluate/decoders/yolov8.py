"""YOLOv8, YOLOv9, YOLO11 and YOLO12: boxes, masks, poses and oriented boxes.

A row has the box, a score for each class, and then a mask's coefficients, the keypoints or an angle. A decoded box is
its centre and size. A raw one is, for each side, a distribution of its distance from the cell's centre.
"""

from dataclasses import dataclass, replace

import numpy as np

from npumake.config.data import ObjectKind
from npumake.evaluate.detection.grids import FoundTable, GridHead, find_maps, find_table, follow_grid, table_of
from npumake.evaluate.detection.heads import HeadFit, Probe, are_faint, are_probabilities, around, sigmoid, softmax
from npumake.evaluate.detection.objects import Objects
from npumake.numerics import Array

_BINS = 16
_RAW_BOX = 4 * _BINS
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


@dataclass(frozen=True, kw_only=True)
class YoloV8Head(GridHead):
    @property
    def _box_columns(self) -> int:
        return _RAW_BOX if self.strides else 4

    def scores(self, table: Array) -> Array:
        return self.probabilities(table[:, self._box_columns : self._box_columns + self.classes])

    def objects(self, rows: Array, which: Array, scores: Array, classes: Array) -> Objects:
        rest, is_oriented = rows[:, self._box_columns + self.classes :], self.kind == ObjectKind.ORIENTED
        angles = rest[:, 0] if is_oriented else np.zeros(len(rows))
        if self.strides:
            cells, strides = self.cells[which, :2], self.cells[which, 2:]
            before, after = np.split(softmax(rows[:, :_RAW_BOX].reshape(-1, 4, _BINS)) @ np.arange(_BINS), 2, axis=1)
            angles = (sigmoid(angles) - 0.25) * np.pi if is_oriented else angles
            shifts = _turned((after - before)[:, None] / 2, angles)[:, 0]
            centres, sizes = (cells + 0.5 + shifts) * strides, (before + after) * strides
        else:
            centres, sizes = self.pixels(rows[:, :2]), self.pixels(rows[:, 2:4])
        if is_oriented:
            corners = centres[:, None] + _turned(sizes[:, None] * _CORNERS, angles)
            return Objects(np.hstack([corners.min(1), corners.max(1)]), scores, classes, corners)
        points = self._keypoints(rest, which) if self.kind == ObjectKind.POSES else None
        return Objects(around(centres, sizes), scores, classes, keypoints=points)

    def _keypoints(self, columns: Array, which: Array) -> Array:
        """A keypoint has x and y, and perhaps its visibility."""
        points = columns.reshape(len(columns), self.keypoints, columns.shape[1] // self.keypoints)
        places, visible = points[..., :2], points[..., 2:]
        if points.shape[2] == 2:
            visible = np.ones_like(points[..., :1])
        elif self.strides:
            visible = sigmoid(visible)
        if not self.strides:
            return np.concatenate([self.pixels(places), visible], axis=-1)
        cells = self.cells[which, None]
        return np.concatenate([(2 * places + cells[..., :2]) * cells[..., 2:], visible], axis=-1)


def _turned(points: Array, angles: Array) -> Array:
    """Turn each object's points, [objects, points, 2], by its angle."""
    turned = (points[..., 0] + 1j * points[..., 1]) * np.exp(1j * angles)[:, None]
    return np.stack([turned.real, turned.imag], axis=-1)


def fit(probe: Probe) -> HeadFit | None:
    if found := find_table(probe, channels_last=False):
        return _decoded(probe, found)
    return _raw(probe, found) if (found := find_maps(probe)) else None


def _decoded(probe: Probe, found: FoundTable) -> HeadFit | None:
    table, kind = table_of(probe.outputs, found.tensors, found.channels_last), probe.setting.kind
    rest, on_grid = table[:, 4 : table.shape[1] - found.coefficients], follow_grid(table[:, :2], probe.size)
    places = (n for n in range(1, rest.shape[1] - 1) if _are_places(rest[:, n : n + 2], probe))
    classes, point_values = rest.shape[1], 3
    if found.prototypes:
        kind = ObjectKind.MASKS
    elif kind in (None, ObjectKind.POSES) and (first := next(places, None)):
        kind, classes = ObjectKind.POSES, first
        has_visibility = (rest.shape[1] - first) % 3 == 0 and not _are_places(rest[:, first + 2 : first + 4], probe)
        point_values = 3 if has_visibility else 2
    elif kind == ObjectKind.ORIENTED or (kind is None and _ends_in_angles(rest)):
        kind, classes = ObjectKind.ORIENTED, classes - 1
    else:
        kind = ObjectKind.BOXES
    if classes < 1 or (kind == ObjectKind.POSES and (rest.shape[1] - classes) % point_values):
        return None
    logits = not are_probabilities(rest[:, :classes])
    keypoints = (rest.shape[1] - classes) // point_values if kind == ObjectKind.POSES else 0
    head = replace(_head(probe, found, kind, classes), logits=logits, keypoints=keypoints)
    is_certain = on_grid and not (found.channels_last or logits)
    return HeadFit(replace(head, fractions=on_grid and bool(table[:, :2].max() < 2)), is_certain)


def _are_places(pair: Array, probe: Probe) -> bool:
    return pair.shape[1] == 2 and (bool(pair.max(0).min() > 2) or follow_grid(pair, probe.size))


def _ends_in_angles(columns: Array) -> bool:
    scores, last = columns[:, :-1], columns[:, -1:]
    return are_probabilities(scores) and (not are_probabilities(last) or (are_faint(scores) and not are_faint(last)))


def _raw(probe: Probe, found: FoundTable) -> HeadFit | None:
    maps = [
        table_of(probe.outputs, [[name] for name in each], found.channels_last)
        for each in zip(*found.tensors, strict=True)
    ]
    if len(maps) == 1:
        order, table = [0], maps[0]
        classes = _joined_classes(table[:, _RAW_BOX:], found, probe.setting.kind)
    else:
        # The sides are not faint, the scores are, and anything else comes last.
        boxes = sorted(
            (n for n, each in enumerate(maps) if each.shape[1] == _RAW_BOX), key=lambda n: are_faint(maps[n])
        )
        others = sorted((n for n in range(len(maps)) if n not in boxes[:1]), key=lambda n: not are_faint(maps[n]))
        if not boxes or len(others) > 2:
            return None
        if len(others) == 2 and are_faint(maps[others[1]]) and not found.prototypes:  # Rockchip's sum of the scores.
            others = [max(others, key=lambda n: maps[n].shape[1])]
        order, classes = [boxes[0], *others], maps[others[0]].shape[1]
        table = np.hstack([maps[n] for n in order])
    extra, scores = table.shape[1] - _RAW_BOX - classes, table[:, _RAW_BOX : _RAW_BOX + classes]
    kinds = {0: ObjectKind.BOXES, 1: ObjectKind.ORIENTED} | (
        {found.coefficients: ObjectKind.MASKS} if found.prototypes else {}
    )
    is_flat = extra % 3 or extra == 2 * (probe.setting.keypoints or 0)
    kind, point_values = kinds.get(extra, ObjectKind.POSES), 2 if is_flat else 3
    if (
        classes < 1
        or bool(found.prototypes) != (kind == ObjectKind.MASKS)
        or (kind == ObjectKind.POSES and extra % point_values)
    ):
        return None
    ordered = replace(found, tensors=[[level[n] for n in order] for level in found.tensors])
    keypoints = extra // point_values if kind == ObjectKind.POSES else 0
    head = replace(_head(probe, ordered, kind, classes), logits=not are_probabilities(scores), keypoints=keypoints)
    is_table_of_scores = np.mean([are_faint(table[:, [n]]) for n in range(_RAW_BOX)]) > 0.75
    has_one_box_map = [each.shape[1] for each in maps].count(_RAW_BOX) == 1 < len(maps)
    return HeadFit(head, has_one_box_map or (are_faint(scores) and not is_table_of_scores))


def _joined_classes(columns: Array, found: FoundTable, kind: ObjectKind | None) -> int:
    """Count the classes where one map holds them and what follows them. Only the scores are faint."""
    count = columns.shape[1]
    if found.prototypes or kind in (ObjectKind.BOXES, ObjectKind.ORIENTED):
        return int(count - found.coefficients - (kind == ObjectKind.ORIENTED))
    chances = columns if are_probabilities(columns[:, :1]) else sigmoid(columns)
    return next((n for n in range(count) if not are_faint(chances[:, [n]])), 0) or count


def _head(probe: Probe, found: FoundTable, kind: ObjectKind, classes: int) -> YoloV8Head:
    return YoloV8Head(size=probe.size, classes=classes, kind=kind, **found.layout)
