"""The share of samples whose class is among the model's first five answers."""

from npumake.evaluate.scoring.classes import TopK


class Top5(TopK):
    name, agreement = "top5", ("top5", "top5 agreement")


METRIC = Top5
