"""The labelled objects in each photo, from YOLO text files or a COCO JSON file."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npumake.data.find import read_listing
from npumake.data.label_files import is_coco, label_files
from npumake.data.names import mentions
from npumake.errors import NpumakeError, listing

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_MOST_OVERHANG = 0.5
"""Labelling tools let a box pass the photo's edge. Much further out, the numbers are pixels."""
_YOLO_FORM = (
    "write a line for each object, in fractions of the photo:  class  centre-x  centre-y  width  height,  "
    "and then any keypoints; or the class and then the x and y of each corner"
)
_WHAT_TO_GIVE = "set evaluation.labels to a folder of YOLO .txt files, or to a COCO .json file"
_COCO_FORM = "give a COCO file, with images, categories and annotations"


class Labelled(NamedTuple):
    label: int
    box: Sequence[float]
    """Left, top, width and height."""
    crowd: bool = False
    outline: Sequence[Sequence[float]] | Mapping[str, Any] | None = None
    """Polygons, each with x and y in turn, or COCO's run lengths."""
    keypoints: Sequence[float] | None = None
    """x, y and visibility in turn. A point whose visibility is 0 is not labelled."""
    area: float | None = None


@dataclass(frozen=True)
class Scene:
    objects: list[Labelled]
    size: tuple[float, float] | None
    """The photo's height and width in the units of the boxes. None where those are its pixels."""


def read_scenes(labels: Path | None, photos: Sequence[Path], keypoints: int = 0, by_id: bool = False) -> list[Scene]:
    """Read each photo's objects.

    `keypoints` is the count that a YOLO line has after its box. With `by_id`, a COCO category's id is its class.
    """
    if labels and is_coco(labels):
        return _coco_scenes(labels, photos, by_id)
    if labels and labels.is_file():
        raise NpumakeError(f"{labels}: is neither a folder nor a .json file\n  {_WHAT_TO_GIVE}")
    if not (files := label_files(labels, photos)):
        where = f"in {labels}" if labels else "beside it, or in a folder labels/ that mirrors images/"
        raise NpumakeError(
            f"no photo has a label file: for {photos[0]}, there is no {photos[0].stem}.txt {where}\n  {_WHAT_TO_GIVE}"
        )
    return [Scene(_yolo_objects(files[photo], keypoints) if photo in files else [], (1, 1)) for photo in photos]


def _yolo_objects(file: Path, keypoints: int) -> list[Labelled]:
    objects: list[Labelled] = []
    wrong = []
    for number, line in enumerate(read_listing(file).splitlines(), 1):
        fields = _fields(line.partition("#")[0])
        values = [float(field) for field in fields if _DECIMAL.fullmatch(field)]
        if not fields or not (objects or _DECIMAL.fullmatch(fields[0]) or 2 * len(values) > len(fields)):
            continue  # An empty line, or a title above the first object.
        if problem := _yolo_problem(fields, values, keypoints):
            wrong.append(f"line {number} {problem}")
        else:
            objects.append(_yolo_object(int(values[0]), values[1:], keypoints))
    if wrong:
        raise NpumakeError(f"{file}: {listing(wrong, most=3)}\n  {_YOLO_FORM}")
    return objects


def _yolo_object(label: int, values: list[float], keypoints: int) -> Labelled:
    if len(values) > 4 and not keypoints:
        corners = np.reshape(values, (-1, 2))
        return Labelled(label, [*corners.min(0), *np.ptp(corners, axis=0)], outline=[values])
    x, y, width, height, *rest = values
    points = np.reshape(rest, (keypoints, -1)) if rest else np.empty((0, 3))
    if points.shape[1] == 2:  # Without visibility, a point that is not labelled is at 0 or less.
        points = np.column_stack([points, (points > 0).any(1) & (points >= 0).all(1)])
    return Labelled(label, (x - width / 2, y - height / 2, width, height), keypoints=points.ravel().tolist() or None)


def _fields(line: str) -> list[str]:
    """Split a line into fields. Commas are decimal marks where something else separates the fields."""
    fields = [field.strip(',"') for field in re.split(r"[\s;|]+", line)]
    if sum(map(bool, fields)) == 1:
        fields = [field.strip('"') for field in line.strip().split(",")]
    return [field.replace(",", ".") for field in fields if field]


def _yolo_problem(fields: list[str], values: list[float], keypoints: int) -> str | None:
    if len(values) < len(fields):
        return f'has "{next(field for field in fields if not _DECIMAL.fullmatch(field))[:40]}" for a number'
    count = len(values)
    if keypoints and count not in (5, 5 + 2 * keypoints, 5 + 3 * keypoints):
        return f"has {count} numbers, not 5 and then 2 or 3 for each of the model's {keypoints} keypoints"
    if not keypoints and (count < 5 or count % 2 == 0):
        return f"has {count} numbers, not 5 for a box or an odd count for a polygon"
    if not (values[0].is_integer() and 0 <= values[0] < 2**31):
        return f"has the class {fields[0]}, which is not a whole number from 0"
    places = values[1:5] if keypoints else values[1:]
    if (len(places) == 4 and min(places[2:]) < 0) or any(abs(value - 0.5) > 0.5 + _MOST_OVERHANG for value in places):
        return "has a box that is not in fractions from 0 to 1"
    return None


def _coco_scenes(file: Path, photos: Sequence[Path], by_id: bool) -> list[Scene]:
    try:
        names, scenes = _coco_images(file, json.loads(read_listing(file)), by_id)
    except json.JSONDecodeError as error:
        raise NpumakeError(f"{file}:{error.lineno}: is not JSON: {error.msg}\n  {_COCO_FORM}") from error
    except KeyError as error:
        raise NpumakeError(f'{file}: the key "{error.args[0]}" is missing\n  {_COCO_FORM}') from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise NpumakeError(f"{file}: holds a value of the wrong kind: {error}\n  {_COCO_FORM}") from error
    places = mentions(names, photos, file)
    if wrong := [f"{photo.name} {len(each)} times" for photo, each in places.items() if len(each) != 1]:
        raise NpumakeError(f"{file}: its images list {listing(wrong, most=3)}\n  list every evaluation photo once")
    return [scenes[places[photo][0]] for photo in photos]


def _coco_images(file: Path, document: Mapping[str, Any], by_id: bool) -> tuple[list[str], list[Scene]]:
    ids = sorted({int(category["id"]) for category in document["categories"]})
    labels = {category: category if by_id else label for label, category in enumerate(ids)}
    images = {str(image["id"]) for image in document["images"]}
    objects: dict[str, list[Labelled]] = defaultdict(list)
    wrong = []
    for number, annotation in enumerate(document["annotations"]):
        image, category = str(annotation["image_id"]), int(annotation["category_id"])
        box = np.array(annotation["bbox"], float)
        if image not in images or category not in labels:
            unlisted = f"image {image}" if image not in images else f"category {category}"
            wrong.append(f"annotations[{number}] has the unlisted {unlisted}")
        elif box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0:
            wrong.append(f"annotations[{number}] has a bbox that is not [left, top, width, height]")
        else:
            objects[image].append(_coco_object(labels[category], box.tolist(), annotation))
    if len(images) < len(document["images"]):
        wrong.append("two images have one id")
    if wrong:
        raise NpumakeError(f"{file}: {listing(wrong, most=3)}\n  mend or remove these")
    scenes = [Scene(objects[str(image["id"])], _stated_size(image)) for image in document["images"]]
    return [str(image["file_name"]) for image in document["images"]], scenes


def _coco_object(label: int, box: list[float], annotation: Mapping[str, Any]) -> Labelled:
    outline, points, area = (annotation.get(key) or None for key in ("segmentation", "keypoints", "area"))
    if isinstance(outline, dict):
        outline = {"size": [*map(int, outline["size"])], "counts": outline["counts"]}
    elif outline:
        outline = [np.array(each, float).reshape(-1, 2).ravel().tolist() for each in outline if len(each) >= 6] or None
    points = points and np.array(points, float).reshape(-1, 3).ravel().tolist()
    return Labelled(label, box, bool(int(annotation.get("iscrowd") or 0)), outline, points, area and float(area))


def _stated_size(image: Mapping[str, Any]) -> tuple[float, float] | None:
    height, width = (float(image.get(side) or 0) for side in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None
