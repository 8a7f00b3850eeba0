"""Mean average precision of oriented boxes. Their overlap is that of their polygons, as in the DOTA benchmark."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from npumake.config.data import ObjectKind
from npumake.data.geometry import Frame
from npumake.data.objects import Labelled
from npumake.evaluate.detection.objects import MOST_OBJECTS, Objects
from npumake.evaluate.detection.polygons import polygon_overlaps
from npumake.evaluate.scoring.average_precision import AveragePrecision, CocoObject
from npumake.numerics import Array


class OrientedMap(AveragePrecision):
    name, agreement = "oriented mAP50-95", ("oriented mAP50", "box agreement")
    kind, prefix, most_objects = ObjectKind.ORIENTED, "oriented ", MOST_OBJECTS

    def found_shapes(self, objects: Objects, frame: Frame) -> Iterator[CocoObject]:
        assert objects.corners is not None, "the head gives oriented boxes"
        return ({"corners": each} for each in objects.corners.tolist())

    def labelled_shape(self, labelled: Labelled, scale: Array, frame: Frame) -> CocoObject:
        if not labelled.outline or isinstance(labelled.outline, Mapping) or len(labelled.outline[0]) != 8:
            raise self.lacking("four corners", "each object as its class, and the x and y of its corners")
        return {"corners": (np.reshape(labelled.outline[0], (4, 2)) * scale).tolist()}

    def scorer(self, labelled: Any, found: Any, **options: Any) -> Any:
        scorer = super().scorer(labelled, found, **options)

        def overlaps(photo: int, label: int) -> Array | list[float]:
            theirs, ours = (side.get(photo, label) for side in (scorer.gt_dataset, scorer.dt_dataset))
            ours = sorted(ours, key=lambda each: -each["score"])
            return (
                polygon_overlaps(*(np.array([o["corners"] for o in side]) for side in (ours, theirs)))
                if ours and theirs
                else []
            )

        scorer.computeIoU = overlaps
        return scorer


METRIC = OrientedMap
