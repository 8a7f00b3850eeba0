"""Writes what a run gives: the arrays, and the photo with its boxes."""

from collections.abc import Callable
from pathlib import Path

from PIL import ImageDraw, ImageFont

from npumake.data.photos import read_photo
from npumake.files import replacing
from npumake.numerics import Array


def draw_boxes(photo: Path, rows: Array, label: Callable[[int], str], path: Path) -> None:
    picture = read_photo(photo)
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) // 400, 1)
    font = ImageFont.load_default(11 * unit)
    for x1, y1, x2, y2, score, number in rows[::-1].tolist():
        color, text = f"hsl({int(number) * 137 % 360}, 90%, 35%)", f"{label(int(number))}: {score:.2f}"
        (left, right), (top, bottom) = sorted((x1, x2)), sorted((y1, y2))
        pen.rectangle((left, top, right, bottom), outline=color, width=2 * unit)
        pen.rectangle((left, top, left + pen.textlength(text, font) + 4 * unit, top + 14 * unit), color)
        pen.text((left + 2 * unit, top), text, "white", font)
    with replacing(path) as file:
        picture.save(file, "JPEG", quality=92)
