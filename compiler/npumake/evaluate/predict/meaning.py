"""Reads one sample's outputs as objects or as class scores, where they are either."""

from dataclasses import dataclass

import numpy as np

from npumake.evaluate.detection.detector import Detector
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.detection.readings import lone_detections
from npumake.evaluate.scoring.classes import class_count
from npumake.graph.model import Tensor
from npumake.numerics import Array
from npumake.package.contents import Package


@dataclass(frozen=True)
class Classes:
    scores: Array
    """The first output's values, as they are."""


def meaning_of(package: Package, outputs: Outputs, detector: Detector | None) -> Objects | Classes | None:
    """Objects are in the input's pixels, the best first."""
    if detector:
        return detector.find(outputs).best_first()
    first, shape = package.outputs[0], package.inputs[0].shape or []
    dims = None if first.shape is None else tuple(first.shape)
    classes = class_count(Tensor(first.name, outputs[first.name].dtype, dims))
    rows = lone_detections(outputs, shape[0] or 1) if len(shape) == 4 else None
    if rows is not None and (len(rows) or not classes or len(outputs) > 1):
        return Objects.from_rows(rows).best_first()
    return Classes(np.ravel(outputs[first.name])[:classes]) if classes else None
