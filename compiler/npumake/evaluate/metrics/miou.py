"""Mean intersection over union of the classes, and the share of right pixels, against masks."""

from collections.abc import Mapping, Sequence

import numpy as np

from npumake.data.geometry import frame_of
from npumake.data.label_files import label_pictures
from npumake.data.pictures import check_proportions, read_mask
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.scoring.chance import check_pixels
from npumake.evaluate.scoring.maps import OutputMap, output_map
from npumake.evaluate.scoring.metric import Metric, ScoringTask
from npumake.numerics import Array

IGNORED = 255
_MOST_CLASSES = 1 << 12
"""Of a model that does not say, since it gives class numbers."""


class MeanIou(Metric):
    """A record has three rows, with each class's count of pixels: in both, in the label, and in the answer."""

    name, agreement = "mIoU", ("pixel accuracy", "pixel agreement")

    def __init__(self, task: ScoringTask) -> None:
        self._map: OutputMap = output_map(task.graph, "miou")
        self._classes = _MOST_CLASSES if self._map.holds_classes else max(self._map.channels, 2)
        self.reading = (
            f'"{self._map.tensor.name}" as {"a class" if self._map.holds_classes else "scores"} for each pixel'
        )
        labels, self._source = task.evaluation.labels, task.source
        self._masks, self.has_labels = label_pictures(labels, task.own_files()) if labels else [], bool(labels)
        may_be_binary = self._classes == 2 or self._map.holds_classes
        self._is_black_and_white = may_be_binary and all(
            np.isin(read_mask(each), (0, 255)).all() for each in self._masks
        )

    def answer(self, prepared: Prepared, outputs: Outputs) -> tuple[Array, Prepared]:
        return self._map.classes(outputs).clip(0, self._classes - 1), prepared

    def label(self, index: int, prepared: Prepared) -> Array:
        """The mask, with -1 in the pixels that are not scored."""
        file, mask = self._masks[index], read_mask(self._masks[index])
        if self._is_black_and_white:
            mask = mask // 255
        elif self._classes <= IGNORED or self._map.holds_classes:
            mask = np.where(mask == IGNORED, -1, mask)
        if mask.max() >= self._classes:
            raise NpumakeError(
                f"{file}: has the class {mask.max()}, but the model has 0 to {self._classes - 1}\n"
                f"  number the classes as the model does, and give {IGNORED} to pixels that have none"
            )
        check_proportions(file, mask, prepared.frame.size if prepared.frame else self._map.input_size)
        return mask

    def as_label(self, answer: tuple[Array, Prepared]) -> Array:
        """The classes of the photo's pixels, at about the map's resolution. Padding is not part of the photo."""
        classes, prepared = answer
        frame = prepared.frame or frame_of(classes.shape, ())
        height, width = (
            max(round(n * e / c), 1) for n, e, c in zip(classes.shape, frame.extent, frame.canvas, strict=True)
        )
        return self._in_photo(answer, (height, width))

    def _in_photo(self, answer: tuple[Array, Prepared], size: tuple[int, int]) -> Array:
        """The nearest class for each pixel of a picture of the photo, and -1 where a crop hid it from the model."""
        classes, prepared = answer
        places = (prepared.frame or frame_of(classes.shape, ())).places(size, classes.shape)
        rows, columns = (
            np.floor(each).clip(-1, n).astype(int) + 1 for each, n in zip(places, classes.shape, strict=True)
        )
        return np.asarray(np.pad(classes, 1, constant_values=-1)[np.ix_(rows, columns)])

    def match(self, label: Array, answer: tuple[Array, Prepared]) -> Array:
        given = self._in_photo(answer, label.shape)
        label, given = (each[(label >= 0) & (given >= 0)] for each in (label, given))
        return np.array([np.bincount(each, minlength=self._classes) for each in (label[label == given], label, given)])

    def score(self, records: Sequence[Array]) -> dict[str, float]:
        both, labelled, given = np.sum(records, axis=0)
        if not (present := labelled + given > 0).any():
            return dict.fromkeys((self.name, "pixel accuracy"), np.nan)
        overlaps = both[present] / (labelled + given - both)[present]
        return {self.name: 100 * float(overlaps.mean()), "pixel accuracy": 100 * float(both.sum() / labelled.sum())}

    def check_float(self, records: Sequence[Array], scores: Mapping[str, float]) -> None:
        both, labelled, given = np.sum(records, axis=0) / np.sum(records, axis=(0, 2))[1]
        check_pixels(float(both.sum()), float(labelled @ given), self._source)


METRIC = MeanIou
