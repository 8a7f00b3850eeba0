"""Writes the example fleet's samples to examples/data, from what Python, scikit-learn and scikit-image ship."""

import csv
import random
import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from train_digits import TRAINING_SAMPLES

DATA = Path(__file__).parent / "data"
CALIBRATION_DIGITS = 200
SENTENCES = {"calib": slice(100), "eval": slice(100, 132)}
PHOTOS = {
    "calib": [
        ("skimage.data", "astronaut.png"),
        ("skimage.data", "camera.png"),
        ("skimage.data", "chelsea.png"),
        ("skimage.data", "hubble_deep_field.jpg"),
        ("skimage.data", "motorcycle_left.png"),
        ("skimage.data", "rocket.jpg"),
        ("sklearn.datasets.images", "flower.jpg"),
    ],
    "eval": [("skimage.data", "coffee.png"), ("sklearn.datasets.images", "china.jpg")],
}


def write_digits(folder: Path) -> None:
    """Calibration digits come from the training set, and evaluation digits from outside it."""
    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)
    unseen = range(TRAINING_SAMPLES, len(pixels))
    for part, numbers in (("calib", range(CALIBRATION_DIGITS)), ("eval", unseen)):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            Image.fromarray(pixels[number]).save(folder / part / f"{number:04}.png")
    with (folder / "eval.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *((f"{n:04}.png", digits.target[n]) for n in unseen)])


def write_photos(folder: Path) -> None:
    """There are only a few, so each is also cut into quarters."""
    for part, files in PHOTOS.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        for package, name in files:
            with Image.open(resources.files(package) / name) as photo:
                x, y = photo.width // 2, photo.height // 2
                quarters = [photo.crop((left, top, left + x, top + y)) for top in (0, y) for left in (0, x)]
                for number, view in enumerate([photo, *quarters]):
                    ImageOps.cover(view, (256, 256)).save(folder / part / f"{Path(name).stem}_{number}.png")


def write_sentences(folder: Path) -> None:
    """Plain prose from scikit-learn's descriptions of its data sets and from Python's help."""
    descriptions = (file for file in resources.files("sklearn.datasets.descr").iterdir() if file.name.endswith(".rst"))
    sentences = prose([*(file.read_text("utf-8") for file in descriptions), *topics.values()])
    folder.mkdir(parents=True, exist_ok=True)
    for part, chosen in SENTENCES.items():
        (folder / f"{part}.txt").write_text("".join(f"{sentence}\n" for sentence in sentences[chosen]), "utf-8")


def prose(texts: Iterable[str]) -> list[str]:
    """The sentences that hold no markup or code, in a fixed, shuffled order."""
    paragraphs = (" ".join(paragraph.split()) for text in texts for paragraph in text.split("\n\n"))
    sentences = {sentence for paragraph in paragraphs for sentence in re.split(r"(?<=[a-z]\.) ", paragraph)}
    plain = sorted(sentence for sentence in sentences if re.fullmatch(r"[A-Z][a-z ][\w ,;'()-]{30,400}\.", sentence))
    return random.Random(0).sample(plain, len(plain))


if __name__ == "__main__":
    write_digits(DATA / "digits")
    write_photos(DATA / "photos")
    write_sentences(DATA / "sentences")
