"""DETR and its successors. Each query gives class logits, and a box's centre and size in fractions of the input."""

from dataclasses import dataclass

import numpy as np

from npumake.evaluate.detection.heads import Head, HeadFit, Outputs, Probe, are_probabilities, around, sigmoid, softmax
from npumake.evaluate.detection.objects import Objects


@dataclass(frozen=True, kw_only=True)
class DetrHead(Head):
    usual_input = "RGB", "ImageNet", "stretch"
    logits: str
    boxes: str
    has_empty_class: bool
    """Whether a last class means "no object", under a softmax. Otherwise each class has a sigmoid."""

    @property
    def form(self) -> str:
        return f'"{self.logits}" as the logits of {self.classes} class(es), and "{self.boxes}" as their boxes'

    @property
    def overlaps(self) -> bool:
        return False

    def candidates(self, outputs: Outputs, min_score: float) -> Objects:
        logits, boxes = outputs[self.logits].astype(float), outputs[self.boxes] * np.tile(self.size[::-1], 2)
        scores = softmax(logits)[:, :-1] if self.has_empty_class else sigmoid(logits)
        found = Objects(around(boxes[:, :2], boxes[:, 2:]), scores.max(1), scores.argmax(1))
        return found.take(found.scores > min_score)


def fit(probe: Probe) -> HeadFit | None:
    tables = probe.of_rank(2)
    boxes = _one([name for name, each in tables.items() if each.shape[1] == 4 and are_probabilities(each)], "pred_box")
    others = [name for name, each in tables.items() if boxes and name != boxes and len(each) == len(tables[boxes])]
    if not (boxes and (name := _one(others, "logit"))) or are_probabilities(logits := tables[name]):
        return None
    has_empty_class = bool(
        np.mean(logits.argmax(1) == logits.shape[1] - 1) > 0.5 and np.median(sigmoid(logits[:, -1])) > 0.5
    )
    classes = logits.shape[1] - has_empty_class
    head = DetrHead(size=probe.size, classes=classes, logits=name, boxes=boxes, has_empty_class=has_empty_class)
    return HeadFit(head, "logit" in name.lower() and "box" in boxes.lower()) if classes else None


def _one(names: list[str], word: str) -> str | None:
    """The only name or, among several, the shortest that holds `word`, since auxiliary outputs add to it."""
    return names[0] if len(names) == 1 else min((each for each in names if word in each.lower()), key=len, default=None)
