"""Mean average precision as COCO defines it, for any shape of object. faster-coco-eval matches and accumulates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from npumake.config.data import ObjectKind
from npumake.data.geometry import Frame
from npumake.data.label_files import is_coco, label_files
from npumake.data.objects import Labelled, read_scenes
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError, listing, warn
from npumake.evaluate.detection.detector import Detector
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.detection.readings import choose_reading
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.scoring.chance import check_map50
from npumake.evaluate.scoring.metric import Metric, ScoringTask
from npumake.numerics import Array

LEAST_SURE_SCORE = 0.25
"""Without labels, the float model's objects that score this much stand for them."""
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""COCO's 80 classes. A model with 91, such as DETR, gives these ids."""

CocoObject = dict[str, Any]
"""An annotation or a detection, as COCO's files have it."""


class PhotoObjects(NamedTuple):
    labelled: list[CocoObject]
    found: list[CocoObject]


def has_object_labels(task: ScoringTask) -> bool:
    return bool(task.evaluation.labels or label_files(None, (sample.file for sample in task.samples)))


class AveragePrecision(Metric):
    """Scores boxes. A subclass for another shape says how to describe an object, and how to compare two."""

    reads = ("labels", "postprocess", "decoder")
    kind: ClassVar[ObjectKind] = ObjectKind.BOXES
    prefix: ClassVar[str] = ""
    """Of the scores' names."""
    most_objects: ClassVar[int] = 100
    """For each class in a photo."""

    def __init__(self, task: ScoringTask) -> None:
        self._detector, self._source = _detector(task), task.source
        self.reading = self._detector.reading
        if self.kind not in (ObjectKind.BOXES, self._detector.kind):
            raise NpumakeError(
                f"{self.name} needs a head of the kind {self.kind}, but the outputs are read as {self.reading}\n"
                f"  choose the metric map, or name the head's kind, as in  decoder: yolov8-{self.kind}"
            )
        self.has_labels = bool(task.evaluation.metric) and has_object_labels(task)
        head, labels = self._detector.head, task.evaluation.labels
        self.keypoints = head.keypoints if head else 0
        gives_ids = bool(head and head.classes == _COCO_IDS[-1] + 1)
        self._scenes = read_scenes(labels, task.own_files(), self.keypoints, gives_ids) if self.has_labels else []
        classes = {each.label for scene in self._scenes for each in scene.objects if not each.crowd}
        if self.has_labels and not classes:
            raise NpumakeError(
                f"{self._source}: labels no object in the {len(task.samples)} evaluation "
                "photos\n  evaluate on photos that show some"
            )
        if head and (unknown := sorted(each for each in classes if each >= head.classes)):
            warn(
                f"{self._source}: the model has the classes 0 to {head.classes - 1}, so it can find no object with "
                f"the labels {listing(map(str, unknown), most=3)}\n  number the classes as the model does, from 0"
            )
        counts_to_80 = gives_ids and not is_coco(labels) and max(classes, default=0) < len(_COCO_IDS)
        self._classes = dict(enumerate(_COCO_IDS)) if counts_to_80 else {}
        self.reading += ", numbered by COCO's 91 ids" * (
            gives_ids and self.has_labels and (counts_to_80 or is_coco(labels))
        )

    def found_shapes(self, objects: Objects, frame: Frame) -> Iterable[CocoObject]:
        """For each object, which is in the photo's pixels, the keys that describe more than its box."""
        return [{}] * len(objects)

    def labelled_shape(self, labelled: Labelled, scale: Array, frame: Frame) -> CocoObject:
        """The same for a label. `scale` turns its x and y into the photo's pixels."""
        return {}

    def scorer(self, labelled: Any, found: Any, **options: Any) -> Any:
        from faster_coco_eval import COCOeval_faster

        return COCOeval_faster(labelled, found, "bbox", **options)

    def lacking(self, what: str, form: str) -> NpumakeError:
        return NpumakeError(f"has a label without {what} in {self._source}\n  give {form}, or choose the metric map")

    def answer(self, prepared: Prepared, outputs: Outputs) -> list[CocoObject]:
        objects = self._detector.find(outputs).in_photo(frame := _frame(prepared))
        rows = zip(objects.classes.tolist(), objects.boxes.tolist(), objects.scores.tolist(), strict=True)
        return [
            _coco_object(label, (x1, y1, max(x2 - x1, 0), max(y2 - y1, 0))) | {"score": score} | shape
            for (label, (x1, y1, x2, y2), score), shape in zip(rows, self.found_shapes(objects, frame), strict=False)
        ]

    def label(self, index: int, prepared: Prepared) -> list[CocoObject]:
        scene, frame = self._scenes[index], _frame(prepared)
        scale = np.divide(frame.size, scene.size or frame.size)[::-1]
        return [
            _coco_object(self._classes.get(each.label, each.label), (np.tile(scale, 2) * each.box).tolist(), each.crowd)
            | self.labelled_shape(each, scale, frame)
            for each in scene.objects
        ]

    def as_label(self, answer: list[CocoObject]) -> list[CocoObject]:
        """One that has no area could match nothing, not even itself, so it is not to be found."""
        return [each for each in answer if each["score"] >= LEAST_SURE_SCORE and each["area"] > 0]

    def match(self, label: list[CocoObject], answer: list[CocoObject]) -> PhotoObjects:
        return PhotoObjects(label, answer if self.has_labels else [each for each in answer if each["area"] > 0])

    def score(self, records: Sequence[PhotoObjects]) -> dict[str, float]:
        from faster_coco_eval import COCO

        names = f"{self.prefix}mAP50", f"{self.prefix}mAP50-95"
        if not (
            classes := {each["category_id"] for photo in records for each in photo.labelled if not each["iscrowd"]}
        ):
            return dict.fromkeys(names, np.nan)
        # The library asks a photo's size only to draw polygons, and masks come to it as run lengths.
        photos = [{"id": number, "height": 1, "width": 1} for number in range(len(records))]
        common = {"images": photos, "categories": [{"id": label} for label in sorted(classes)]}
        sides = (COCO(common | {"annotations": _numbered(side, classes)}) for side in zip(*records, strict=True))
        scorer = self.scorer(*sides, ranges={"any": [0, 1e5**2]})  # With no range at all, the library logs a warning.
        scorer.params.maxDets, scorer.params.areaRng = [self.most_objects], scorer.params.areaRng[:1]
        scorer.evaluate()
        scorer.accumulate()
        # [overlap, recall, class], with -1 for a class whose objects are all ignored.
        precision = np.ma.masked_less(scorer.eval["precision"][:, :, :, 0, 0], 0)
        means = (np.ma.filled(each.mean(), np.nan) for each in (precision[0], precision))
        return {name: 100 * float(mean) for name, mean in zip(names, means, strict=True)}

    def trials(self, records: Sequence[PhotoObjects]) -> int:
        return sum(len(each.labelled) for each in records)

    def check_float(self, records: Sequence[PhotoObjects], scores: Mapping[str, float]) -> None:
        check_map50(scores[f"{self.prefix}mAP50"], self._source)


def _detector(task: ScoringTask) -> Detector:
    if task.evaluation.postprocess:
        return Detector.of_function(UserFunction(task.evaluation.postprocess))
    if task.decoder:
        return Detector.of_decoder(task.decoder)
    shape = task.graph.inputs[0].shape
    reading = choose_reading([t.name for t in task.graph.outputs], shape[0] if len(shape) == 4 else 1, task.examples())
    if task.evaluation.metric:
        warn(f"the detections are read from {reading}\n  if that is wrong, set evaluation.postprocess")
    return Detector.of_reading(reading)


def _frame(prepared: Prepared) -> Frame:
    if prepared.frame is None:
        raise NpumakeError("boxes cannot be mapped back from a prepared array\n  for mAP, evaluate on photos")
    return prepared.frame


def _coco_object(label: int, box: Sequence[float], crowd: bool = False) -> CocoObject:
    return {"category_id": label, "bbox": list(box), "area": box[2] * box[3], "iscrowd": int(crowd)}


def _numbered(photos: Iterable[list[CocoObject]], classes: set[int]) -> list[CocoObject]:
    """The photos' objects of these classes in one list, with the ids of a COCO file."""
    every = (
        each | {"image_id": n} for n, photo in enumerate(photos) for each in photo if each["category_id"] in classes
    )
    return [each | {"id": number} for number, each in enumerate(every, 1)]
