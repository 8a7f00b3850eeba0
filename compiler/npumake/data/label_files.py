"""Finds the label file of each sample: YOLO text, a transcript, a mask, or the picture that the model should give."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from npumake.data.find import PHOTO_SUFFIXES
from npumake.data.names import folded
from npumake.errors import NpumakeError, listing

YOLO_TEXT = (".txt",)
PICTURES = (".png", ".npy", *(suffix for suffix in PHOTO_SUFFIXES if suffix != ".png"))
"""The lossless come first, and win where a sample has several."""


def is_coco(labels: Path | None) -> bool:
    return labels is not None and labels.suffix.lower() == ".json"


def label_files(labels: Path | None, samples: Iterable[Path], suffixes: Sequence[str] = YOLO_TEXT) -> dict[Path, Path]:
    """Find each sample's label file, if it has one: under the folder `labels`, or else in YOLO's usual places."""
    if labels and not labels.is_dir():
        what = "is not a folder" if labels.exists() else "does not exist"
        raise NpumakeError(f"{labels}: {what}\n  name a folder with a {suffixes[0]} file for each sample")

    @cache
    def files_for(folder: Path) -> dict[str, Path]:
        place = _mirror(labels, folder) if labels else _usual_place(folder)
        files = sorted(file for file in place.glob("*") if file.suffix.lower() in suffixes)
        files.sort(key=lambda file: -suffixes.index(file.suffix.lower()))
        return {folded(file.stem): file for file in files} | {file.stem: file for file in files}

    found = {}
    for sample in samples:
        files = files_for(_without_steps_up(sample.absolute().parent))
        if file := files.get(sample.stem) or files.get(folded(sample.stem)):
            found[sample] = file
    return found


def label_pictures(labels: Path, samples: Sequence[Path]) -> list[Path]:
    """Find the mask or the picture of each sample, which has the sample's name."""
    found = label_files(labels, samples, PICTURES)
    if missing := [f"{sample.stem}.png" for sample in samples if sample not in found]:
        raise NpumakeError(f"{labels}: has no {listing(missing, most=3)}\n  give each sample a file of its own name")
    return [found[sample] for sample in samples]


def transcript_lists(labels: Path | None, clips: Iterable[Path]) -> dict[Path, list[Path]]:
    """Find LibriSpeech's lists of transcripts, under `labels` or beside the clips, each with the clips it may name."""
    by_folder = defaultdict[Path, list[Path]](list)
    for clip in clips:
        by_folder[clip.absolute().parent].append(clip)
    lists = defaultdict[Path, list[Path]](list)
    for folder, its_clips in by_folder.items():
        for file in sorted((_mirror(labels, folder) if labels else folder).glob("[!.]*.trans.txt")):
            lists[file] += its_clips
    return lists


def holds_pictures(labels: Path) -> bool:
    return any(file.suffix.lower() in PICTURES for file in labels.rglob("*"))


def _without_steps_up(folder: Path) -> Path:
    """Resolve a path as far as its last "..", which would lead out of the labels' folder if it were mirrored there."""
    last = next((each for each in (folder, *folder.parents) if each.name == ".."), None)
    return last.resolve() / folder.relative_to(last) if last else folder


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
