"""The share of samples whose class is the model's first answer."""

from npumake.evaluate.scoring.classes import TopK


class Top1(TopK):
    name, agreement = "top1", ("top1", "top1 agreement")


METRIC = Top1
