"""Draws a detector's objects on their photo: boxes, masks and keypoints."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from npumake.data.geometry import Frame
from npumake.data.photos import read_photo
from npumake.evaluate.detection.objects import Objects
from npumake.files import replacing
from npumake.numerics import Array

_MASK_OPACITY = 110
_COCO_LIMBS = ((15, 13, 11, 12, 14, 16), (9, 7, 5, 6, 8, 10), (5, 11), (6, 12), (3, 1, 0, 2, 4))
"""Chains of COCO's 17 keypoints: the legs, the arms, the sides, and the face."""


def draw_objects(photo: Path, objects: Objects, frame: Frame, label: Callable[[int], str], path: Path) -> None:
    """`objects` are in the photo's pixels, the best first. The best is drawn last, on top."""
    picture, objects = read_photo(photo), objects.take(slice(None, None, -1))
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) // 400, 1)
    font, colors = ImageFont.load_default(11 * unit), [f"hsl({each * 137 % 360}, 90%, 35%)" for each in objects.classes]
    if objects.prototypes is not None:
        for color, mask in zip(colors, objects.masks(frame), strict=True):
            picture.paste(color, mask=Image.fromarray(mask.astype(np.uint8) * _MASK_OPACITY))
    for number, color in enumerate(colors):
        x1, y1, x2, y2 = objects.boxes[number].tolist()
        (left, right), (top, bottom) = sorted((x1, x2)), sorted((y1, y2))
        if objects.corners is None:
            pen.rectangle((left, top, right, bottom), outline=color, width=2 * unit)
        else:
            pen.line(objects.corners[number, [0, 1, 2, 3, 0]].ravel().tolist(), color, 2 * unit)
        if objects.keypoints is not None:
            _draw_pose(pen, objects.keypoints[number], color, unit)
        text = f"{label(int(objects.classes[number]))}: {objects.scores[number]:.2f}"
        pen.rectangle((left, top, left + pen.textlength(text, font) + 4 * unit, top + 14 * unit), color)
        pen.text((left + 2 * unit, top), text, "white", font)
    with replacing(path) as file:
        picture.save(file, "JPEG", quality=92)


def _draw_pose(pen: ImageDraw.ImageDraw, points: Array, color: str, unit: int) -> None:
    visible = (points[:, 2] > 0.5) & np.isfinite(points).all(1)
    for chain in _COCO_LIMBS if len(points) == 17 else ():
        for ends in map(list, pairwise(chain)):
            if visible[ends].all():
                pen.line(points[ends, :2].ravel().tolist(), color, 2 * unit)
    for x, y, _ in points[visible].tolist():
        pen.circle((x, y), 3 * unit, "white", color, unit)
