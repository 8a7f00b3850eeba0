"""COCO's mean average precision of instance masks."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from npumake.config.data import ObjectKind
from npumake.data.geometry import Frame
from npumake.data.objects import Labelled
from npumake.data.resampling import resized
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.scoring.average_precision import AveragePrecision, CocoObject
from npumake.numerics import Array


class MaskMap(AveragePrecision):
    name, agreement = "mask mAP50-95", ("mask mAP50", "mask agreement")
    kind, prefix = ObjectKind.MASKS, "mask "

    def found_shapes(self, objects: Objects, frame: Frame) -> Iterator[CocoObject]:
        """As in COCO's results, only a photo's best objects have masks."""
        return map(_encoded, objects.take(slice(self.most_objects)).masks(frame))

    def labelled_shape(self, labelled: Labelled, scale: Array, frame: Frame) -> CocoObject:
        from faster_coco_eval.core import mask as run_lengths

        if (outline := labelled.outline) is None:
            raise self.lacking("an outline", "each object as a polygon")
        if not isinstance(outline, Mapping):
            polygons = [(np.reshape(each, (-1, 2)) * scale).ravel().tolist() for each in outline]
            return _encoded(run_lengths.decode(run_lengths.segmToRle(polygons, *frame.size[::-1])))
        mask = run_lengths.decode(run_lengths.segmToRle(dict(outline), *outline["size"][::-1]))
        return _encoded(resized(np.ascontiguousarray(mask)[..., None], frame.size, "nearest")[..., 0])

    def scorer(self, labelled: Any, found: Any, **options: Any) -> Any:
        from faster_coco_eval import COCOeval_faster

        return COCOeval_faster(labelled, found, "segm", rle_iou_max_workers=1, **options)


def _encoded(mask: Array) -> CocoObject:
    from faster_coco_eval.core import mask as run_lengths

    return {"segmentation": run_lengths.encode(np.asfortranarray(mask, np.uint8)), "area": int(np.count_nonzero(mask))}


METRIC = MaskMap
