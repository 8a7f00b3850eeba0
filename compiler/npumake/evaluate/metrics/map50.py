"""COCO's mean average precision of boxes, at an overlap of 0.5."""

from npumake.evaluate.scoring.average_precision import AveragePrecision


class BoxMap50(AveragePrecision):
    name, agreement = "mAP50", ("mAP50", "box agreement")


METRIC = BoxMap50
