"""Reads one sample's outputs as boxes or as class scores, where they are either."""

from dataclasses import dataclass

import numpy as np

from npumake.data.geometry import Frame
from npumake.evaluate.detection import returned_rows
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.metrics import class_count
from npumake.evaluate.readings import Outputs, lone_detections
from npumake.graph.model import Tensor
from npumake.numerics import Array
from npumake.package.contents import Package


@dataclass(frozen=True)
class Boxes:
    rows: Array
    """x1, y1, x2, y2, score and class, best first. In the photo's pixels, or for an array in the input's."""


@dataclass(frozen=True)
class Classes:
    scores: Array
    """The first output's values, as they are."""


def meaning_of(
    package: Package, outputs: Outputs, frame: Frame | None, postprocess: UserFunction | None
) -> Boxes | Classes | None:
    first, shape = package.outputs[0], package.inputs[0].shape or []
    dims = None if first.shape is None else tuple(first.shape)
    classes = class_count(Tensor(first.name, outputs[first.name].dtype, dims))
    if postprocess:
        rows = returned_rows(postprocess(outputs={name: np.array(a) for name, a in outputs.items()}), postprocess)
    else:
        rows = lone_detections(outputs, shape[0] or 1) if len(shape) == 4 else None
    if rows is not None and (len(rows) or postprocess or not classes or len(outputs) > 1):
        rows = rows[~np.isnan(rows).any(1)]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        return Boxes(np.hstack([frame.to_photo(rows[:, :4]), rows[:, 4:]]) if frame else rows)
    return Classes(np.ravel(outputs[first.name])[:classes]) if classes else None
