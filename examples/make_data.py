"""Writes the example fleet's samples to examples/data, from what scikit-learn and scikit-image ship."""

import csv
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from train_digits import TRAINING_SAMPLES

DATA = Path(__file__).parent / "data"
CALIBRATION_DIGITS = 200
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


if __name__ == "__main__":
    write_digits(DATA / "digits")
    write_photos(DATA / "photos")
