"""Finds the YOLO label file of each photo."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from npumake.data.names import folded
from npumake.errors import NpumakeError


def is_coco(labels: Path | None) -> bool:
    return labels is not None and labels.suffix.lower() == ".json"


def label_files(labels: Path | None, photos: Iterable[Path]) -> dict[Path, Path]:
    """Find each photo's label file, if it has one: under `labels`, or else in YOLO's usual places."""
    if labels and not labels.is_dir():
        what = "is neither a folder nor a .json file" if labels.exists() else "does not exist"
        raise NpumakeError(f"{labels}: {what}\n  for boxes, name a folder of YOLO .txt files, or a COCO .json file")

    @cache
    def texts_for(folder: Path) -> dict[str, Path]:
        place = _mirror(labels, folder) if labels else _usual_place(folder)
        texts = sorted(file for file in place.glob("*") if file.suffix.lower() == ".txt")
        return {folded(file.stem): file for file in texts} | {file.stem: file for file in texts}

    found = {}
    for photo in photos:
        texts = texts_for(photo.absolute().parent)
        if file := texts.get(photo.stem) or texts.get(folded(photo.stem)):
            found[photo] = file
    return found


def _mirror(labels: Path, folder: Path) -> Path:
    """Find the folder under `labels` whose path repeats the most of the end of `folder`."""
    mirrors = (labels.joinpath(*folder.parts[start:]) for start in range(1, len(folder.parts)))
    return next((mirror for mirror in mirrors if mirror.is_dir()), labels)


def _usual_place(folder: Path) -> Path:
    """Return the folder with `labels` in place of the last `images` in its path, or else the folder itself."""
    for images in (folder, *folder.parents):
        if images.name.casefold() == "images":
            twins = (each / folder.relative_to(images) for each in sorted(images.parent.glob("[Ll]abels")))
            return next((twin for twin in twins if twin.is_dir()), folder)
    return folder
