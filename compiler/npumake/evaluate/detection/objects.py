"""The objects that a detector finds in one photo, and non-maximum suppression."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from npumake.data.geometry import Frame
from npumake.data.resampling import sampled
from npumake.evaluate.detection.polygons import polygon_overlaps
from npumake.numerics import Array

MOST_CANDIDATES = 10_000
MOST_OBJECTS = 300


@dataclass(frozen=True)
class Objects:
    """Each array has a row for each object. Places are in the input's pixels until `in_photo` maps them."""

    boxes: Array
    """x1, y1, x2, y2."""
    scores: Array
    classes: Array
    corners: Array | None = None
    """Of an oriented box: [4, 2]. The upright box encloses it."""
    keypoints: Array | None = None
    """[points, 3]: x, y and the chance that the point is visible."""
    coefficients: Array | None = None
    """Of a mask, which is their product with the prototypes."""
    prototypes: Array | None = None
    """Shared by the objects: [coefficients, height, width], covering the whole input."""

    @classmethod
    def from_rows(cls, rows: Array) -> Self:
        """Make objects of rows of x1, y1, x2, y2, score and class. A row that holds NaN is left out."""
        rows = rows[~np.isnan(rows).any(1)]
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, which: Array | slice) -> Self:
        own = (each.name for each in fields(self) if each.name != "prototypes")
        return replace(self, **{name: rows[which] for name in own if (rows := getattr(self, name)) is not None})

    def best_first(self) -> Self:
        return self.take(np.argsort(-self.scores, kind="stable"))

    def in_photo(self, frame: Frame) -> Self:
        corners, points = self.corners, self.keypoints
        if corners is not None:
            corners = frame.points_to_photo(corners)
        if points is not None:
            points = np.concatenate([frame.points_to_photo(points[..., :2]), points[..., 2:]], axis=-1)
        return replace(self, boxes=frame.to_photo(self.boxes), corners=corners, keypoints=points)

    def masks(self, frame: Frame) -> Iterator[Array]:
        """For objects that are in the photo: which of its pixels each covers. A mask ends at its box."""
        assert self.coefficients is not None and self.prototypes is not None, "only a mask head has masks"
        rows, columns = frame.places(frame.size, self.prototypes.shape[1:])
        for (x1, y1, x2, y2), weights in zip(np.rint(self.boxes).astype(int), self.coefficients, strict=True):
            mask, logits = np.zeros(frame.size, bool), np.tensordot(weights, self.prototypes, 1)
            mask[y1:y2, x1:x2] = sampled(logits[..., None], rows[y1:y2], columns[x1:x2])[..., 0] > 0
            yield mask


def without_duplicates(objects: Objects, max_overlap: float) -> Objects:
    """Drop each object that overlaps a better one of its class by an intersection over union above `max_overlap`."""
    objects = objects.take(np.isfinite(objects.boxes.sum(1))).best_first().take(slice(MOST_CANDIDATES))
    boxes, areas = objects.boxes, (objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1)
    waiting, kept = np.arange(len(objects)), list[int]()
    while len(waiting) and len(kept) < MOST_OBJECTS:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        rivals = waiting[objects.classes[waiting] == objects.classes[best]]
        sides = np.minimum(boxes[rivals, 2:], boxes[best, 2:]) - np.maximum(boxes[rivals, :2], boxes[best, :2])
        shared = sides.clip(0).prod(1)
        if objects.corners is None:
            beaten = rivals[shared > max_overlap * (areas[rivals] + areas[best] - shared)]
        else:
            near = rivals[shared > 0]
            beaten = near[polygon_overlaps(objects.corners[near], objects.corners[[best]])[:, 0] > max_overlap]
        waiting = np.setdiff1d(waiting, beaten, assume_unique=True)
    return objects.take(np.array(kept, int))
