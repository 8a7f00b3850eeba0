"""COCO's mean average precision of boxes, over overlaps of 0.5 to 0.95."""

from npumake.evaluate.scoring.average_precision import AveragePrecision


class BoxMap(AveragePrecision):
    name, agreement = "mAP50-95", ("mAP50-95", "box agreement")


METRIC = BoxMap
