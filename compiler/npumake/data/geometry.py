"""Where the preprocessing steps put a photo in the model's input, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake.config.preprocessing import PreprocessingStep, Size
from npumake.numerics import Array


@dataclass(frozen=True)
class Frame:
    """A photo's size, and the box that the whole of it would cover in the model's input."""

    size: Size
    corner: tuple[float, float]
    extent: tuple[float, float]

    def to_photo(self, boxes: Array) -> Array:
        """Map rows of x1, y1, x2, y2 from the input's pixels to the photo's, and clip them to the photo."""
        size, corner, extent = (np.tile(pair[::-1], 2) for pair in (self.size, self.corner, self.extent))
        return np.asarray(np.clip((boxes - corner) / extent, 0, 1) * size)


def frame_of(photo: Size, steps: Sequence[PreprocessingStep]) -> Frame:
    size, corner, extent = photo, np.zeros(2), np.array(photo, float)
    for step in steps:
        move = step.move(size)
        scale = np.divide(move.scaled, size)
        size, corner, extent = move.canvas, corner * scale + move.corner, extent * scale
    return Frame(photo, (corner[0], corner[1]), (extent[0], extent[1]))
