"""COCO's mean average precision of poses, by the similarity of their keypoints."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from npumake.config.data import ObjectKind
from npumake.data.geometry import Frame
from npumake.data.objects import Labelled
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.scoring.average_precision import AveragePrecision, CocoObject
from npumake.numerics import Array

_COCO_KEYPOINTS = 17
_FILL = 0.53
"""The share of its box that a person usually covers. It stands in where labels give no area, as in Ultralytics."""


class KeypointMap(AveragePrecision):
    name, agreement = "keypoint mAP50-95", ("keypoint mAP50", "pose agreement")
    kind, prefix, most_objects = ObjectKind.POSES, "keypoint ", 20

    def found_shapes(self, objects: Objects, frame: Frame) -> Iterator[CocoObject]:
        assert objects.keypoints is not None, "the head gives poses"
        for points, (x1, y1, x2, y2) in zip(objects.keypoints, objects.boxes, strict=True):
            yield _pose(points[:, :2], points[:, 2] > 0.5, _FILL * (x2 - x1) * (y2 - y1))

    def labelled_shape(self, labelled: Labelled, scale: Array, frame: Frame) -> CocoObject:
        if len(labelled.keypoints or ()) != 3 * self.keypoints:
            raise self.lacking(f"the model's {self.keypoints} keypoints", "them after each box")
        points, area = np.reshape(labelled.keypoints or (), (-1, 3)), labelled.area or _FILL * np.prod(labelled.box[2:])
        return _pose(points[:, :2] * scale, points[:, 2] > 0, area * scale.prod())

    def scorer(self, labelled: Any, found: Any, **options: Any) -> Any:
        """Any skeleton but COCO's has equal tolerances that add up to 1, as in Ultralytics."""
        from faster_coco_eval import COCOeval_faster

        sigmas = None if self.keypoints == _COCO_KEYPOINTS else [1 / self.keypoints] * self.keypoints
        return COCOeval_faster(labelled, found, "keypoints", kpt_oks_sigmas=sigmas, **options)


def _pose(places: Array, visible: Array, area: float) -> CocoObject:
    points = np.column_stack([places, 2 * visible]).ravel().tolist()
    return {"keypoints": points, "num_keypoints": int(visible.sum()), "area": float(area)}


METRIC = KeypointMap
