"""Where the preprocessing steps put a photo in the model's input, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npumake.config.settings import Step
from npumake.errors import NpumakeError
from npumake.numerics import Array

GEOMETRIC = ("resize", "crop", "letterbox")
MAX_PIXELS = 16384**2

Size = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Move:
    """One geometric step: the picture is scaled, and laid on a canvas."""

    scaled: Size
    canvas: Size
    corner: tuple[int, int] = (0, 0)
    """The picture's top and left on the canvas. They are negative in a crop."""


@dataclass(frozen=True)
class Frame:
    """A photo's size, and the box that the whole of it would cover in the model's input."""

    size: Size
    corner: tuple[float, float]
    extent: tuple[float, float]

    def to_photo(self, boxes: Array) -> Array:
        """Rows of x1, y1, x2, y2, from the input's pixels to the photo's, and clipped to the photo."""
        size, corner, extent = (np.tile(pair[::-1], 2) for pair in (self.size, self.corner, self.extent))
        return np.asarray(np.clip((boxes - corner) / extent, 0, 1) * size)


def frame_of(photo: Size, steps: Sequence[Step]) -> Frame:
    size, corner, extent = photo, np.zeros(2), np.array(photo, float)
    for step in steps:
        if step["op"] in GEOMETRIC:
            move = move_of(size, step)
            scale = np.divide(move.scaled, size)
            size, corner, extent = move.canvas, corner * scale + move.corner, extent * scale
    return Frame(photo, (corner[0], corner[1]), (extent[0], extent[1]))


def move_of(size: Size, step: Step) -> Move:
    height, width = size
    if "size" in step:
        scaled = height * step["size"] // min(size), width * step["size"] // min(size)
        if scaled[0] * scaled[1] > MAX_PIXELS:
            raise NpumakeError(f"would be {scaled[0]} high and {scaled[1]} wide once resized\n  replace or remove it")
        return Move(scaled, scaled)
    canvas = step["height"], step["width"]
    if step["op"] == "resize":
        return Move(canvas, canvas)
    if step["op"] == "crop":
        if height < canvas[0] or width < canvas[1]:
            raise NpumakeError(
                f"is {height} high and {width} wide, too small for the crop to {canvas[0]} by {canvas[1]}\n"
                "  put a resize step before the crop"
            )
        return Move(size, canvas, (round((canvas[0] - height) / 2), round((canvas[1] - width) / 2)))
    ratio = min(canvas[0] / height, canvas[1] / width)
    scaled = max(round(height * ratio), 1), max(round(width * ratio), 1)
    if step.get("interpolation") == "darknet":  # Its letterbox rounds the sizes down.
        scaled = (
            max(min(canvas[0], height * canvas[1] // width), 1),
            max(min(canvas[1], width * canvas[0] // height), 1),
        )
    if step.get("align") == "top_left":
        return Move(scaled, canvas)
    return Move(scaled, canvas, ((canvas[0] - scaled[0]) // 2, (canvas[1] - scaled[1]) // 2))
