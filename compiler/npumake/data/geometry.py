"""Where the preprocessing steps put a photo in the model's input, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake.config.preprocessing import PreprocessingStep, Size
from npumake.numerics import Array


@dataclass(frozen=True)
class Frame:
    """A photo's size, the size of the model's input, and the box that the whole photo would cover in that."""

    size: Size
    canvas: Size
    corner: tuple[float, float]
    extent: tuple[float, float]

    def points_to_photo(self, points: Array) -> Array:
        """Map points, with x and y along the last axis, from the input's pixels to the photo's."""
        return np.asarray((points - self.corner[::-1]) / self.extent[::-1] * self.size[::-1])

    def to_photo(self, boxes: Array) -> Array:
        """Map rows of x1, y1, x2, y2 from the input's pixels to the photo's, and clip them to the photo."""
        return np.clip(self.points_to_photo(boxes.reshape(-1, 2, 2)), 0, self.size[::-1]).reshape(-1, 4)

    def places(self, picture: Size, output: Size) -> tuple[Array, Array]:
        """Where the rows and the columns of a `picture` of the photo lie in an `output` that covers the whole input.

        They are in the output's pixels, with 0 at its edge. What a crop cut off lies outside it.
        """
        rows, columns = (
            (corner + (np.arange(count) + 0.5) / count * extent) / canvas * side
            for count, side, canvas, corner, extent in zip(
                picture, output, self.canvas, self.corner, self.extent, strict=True
            )
        )
        return rows, columns


def frame_of(photo: Size, steps: Sequence[PreprocessingStep]) -> Frame:
    size, corner, extent = photo, np.zeros(2), np.array(photo, float)
    for step in steps:
        move = step.move(size)
        scale = np.divide(move.scaled, size)
        size, corner, extent = move.canvas, corner * scale + move.corner, extent * scale
    return Frame(photo, size, (corner[0], corner[1]), (extent[0], extent[1]))
