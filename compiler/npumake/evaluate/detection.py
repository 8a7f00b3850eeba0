"""Mean average precision of boxes, as COCO defines it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npumake.config.data import Evaluation
from npumake.config.preprocessing import Size
from npumake.data.objects import Labelled, Scene, read_scenes
from npumake.data.samples import Prepared, Sample
from npumake.errors import NpumakeError, listing, warn
from npumake.evaluate.chance import check_map50
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.readings import COLUMNS, Outputs, choose_reading
from npumake.graph.model import Graph
from npumake.numerics import Array

MAX_DETECTIONS = 100
"""For each class in a photo, as in COCO."""


@dataclass(frozen=True)
class Detections:
    rows: Array
    """x1, y1, x2, y2, score and class, in the photo's pixels."""
    size: Size


class MeanAveragePrecision:
    def __init__(
        self, graph: Graph, evaluation: Evaluation, samples: Sequence[Sample], examples: Iterable[Outputs]
    ) -> None:
        self.name = "mAP50" if evaluation.metric == "map50" else "mAP50-95"
        if stacks := {str(sample.file): None for sample in samples if sample.row is not None}:
            raise NpumakeError(f"{listing(stacks, most=3)}: holds several samples\n  for mAP, give a file for each")
        self._scenes = read_scenes(evaluation.labels, [sample.file for sample in samples])
        self._source = evaluation.labels or samples[0].file.parent
        if all(each.crowd for scene in self._scenes for each in scene.objects):
            raise NpumakeError(
                f"{self._source}: labels no object in the {len(samples)} evaluation "
                "photos\n  evaluate on photos that show some"
            )
        self._rows: Callable[[Outputs], Array | None]
        if evaluation.postprocess:
            function = UserFunction(evaluation.postprocess)
            self._rows = lambda outputs: returned_rows(function(outputs=outputs), function)
            self.reading = f"{evaluation.postprocess.file.name}:{evaluation.postprocess.name}"
        else:
            shape = graph.inputs[0].shape
            reading = choose_reading([t.name for t in graph.outputs], shape[0] if len(shape) == 4 else 1, examples)
            self._rows, self.reading = reading.rows, str(reading)
            warn(f"the detections are read from {reading}\n  if that is wrong, set evaluation.postprocess")

    def predict(self, prepared: Prepared, outputs: Outputs) -> Detections:
        if prepared.frame is None:
            raise NpumakeError("boxes cannot be mapped back from a prepared array\n  for mAP, evaluate on photos")
        if (rows := self._rows(outputs)) is None:
            raise NpumakeError(f"the outputs cannot be read as before: {self.reading}\n  set evaluation.postprocess")
        rows = rows[~np.isnan(rows).any(1)]
        return Detections(np.hstack([prepared.frame.to_photo(rows[:, :4]), rows[:, 4:]]), prepared.frame.size)

    def score(self, predictions: Sequence[Detections]) -> dict[str, float]:
        from faster_coco_eval import COCO, COCOeval_faster  # type: ignore[import-untyped]

        truth = [list(_in_pixels(scene, each.size)) for scene, each in zip(self._scenes, predictions, strict=True)]
        common = {
            "images": [{"id": number} for number in range(len(truth))],
            "categories": [{"id": label} for label in sorted({each.label for photo in truth for each in photo})],
        }
        labelled = [_annotation(number, each) for number, photo in enumerate(truth) for each in photo]
        detected = [
            _annotation(number, Labelled(int(label), (x1, y1, max(x2 - x1, 0), max(y2 - y1, 0)))) | {"score": score}
            for number, each in enumerate(predictions)
            for x1, y1, x2, y2, score, label in each.rows.tolist()
        ]
        sides = ([each | {"id": number} for number, each in enumerate(side, 1)] for side in (labelled, detected))
        areas = {"any": [0, 1e5**2]}  # With none at all, the library logs a warning.
        scorer = COCOeval_faster(*(COCO(common | {"annotations": side}) for side in sides), "bbox", ranges=areas)
        scorer.params.maxDets = [MAX_DETECTIONS]
        scorer.evaluate()
        scorer.accumulate()
        # [overlap, recall, class], with -1 for a class that is only ever a crowd.
        precision = np.ma.masked_less(scorer.eval["precision"][:, :, :, 0, 0], 0)
        return {"mAP50": 100 * float(precision[0].mean()), "mAP50-95": 100 * float(precision.mean())}

    def check_float(self, predictions: Sequence[Detections], scores: Mapping[str, float]) -> None:
        check_map50(scores["mAP50"], self._source)


def _in_pixels(scene: Scene, size: Size) -> Iterator[Labelled]:
    scale = np.tile(np.divide(size, scene.size or size)[::-1], 2)
    return (each._replace(box=(scale * each.box).tolist()) for each in scene.objects)


def _annotation(photo: int, labelled: Labelled) -> dict[str, Any]:
    label, box, crowd = labelled
    return {"image_id": photo, "category_id": label, "bbox": list(box), "area": box[2] * box[3], "iscrowd": int(crowd)}


def returned_rows(returned: Any, function: UserFunction) -> Array | None:
    remedy = f"return rows of {', '.join(COLUMNS)}, or an empty list"
    try:
        rows = np.asarray(returned, np.float64)
    except (TypeError, ValueError):
        rows = np.empty(())
    if rows.ndim == 0 or (rows.size and rows.shape[-1] != len(COLUMNS)):
        what = f"the shape {list(rows.shape)}" if rows.ndim else f"a {type(returned).__name__} that is no table"
        raise NpumakeError(f"{function}: returned {what}\n  {remedy}")
    rows = rows.reshape(-1, len(COLUMNS))
    if wrong := [label for label in rows[:, 5].tolist() if not (label.is_integer() and 0 <= label < 2**31)]:
        raise NpumakeError(f"{function}: returned the class {wrong[0]:g}, not a whole number from 0\n  {remedy}")
    return rows
