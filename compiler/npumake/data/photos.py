"""Photos to pixels, and the declared preprocessing steps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from npumake.config.settings import Step
from npumake.data.geometry import GEOMETRIC, move_of
from npumake.data.resampling import resized
from npumake.errors import ConfigError, NpumakeError
from npumake.files import refuse_lfs_pointer
from npumake.numerics import Array


def read_photo(file: Path) -> Image.Image:
    """Upright, as 8-bit RGB."""
    try:
        with Image.open(file) as stored:
            photo = ImageOps.exif_transpose(stored)
            if photo.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                photo = Image.fromarray(np.rint(np.clip(np.asarray(photo), 0, 65535) / 257).astype(np.uint8))
            return (photo.convert("RGBA") if photo.mode == "P" else photo).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        refuse_lfs_pointer(file)
        cause = "it is not a known image format" if isinstance(error, UnidentifiedImageError) else error
        raise NpumakeError(f"{file}: cannot be read as a photo: {cause}\n  replace or remove it") from error


def as_photo(pixels: Array) -> Image.Image:
    """From bytes laid out as height, width and channel."""
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def preprocess(photo: Image.Image, steps: Sequence[Step], grey: bool) -> Array:
    """[height, width, channel]. `grey` says that the model takes one channel, where no step does."""
    pixels = np.asarray(photo)
    if grey and not any(step["op"] == "color" for step in steps):
        pixels = _color(pixels, {"order": "gray"})
    for step in steps:
        pixels = _STEPS[step["op"]](pixels, step)
    return pixels


def _moved(pixels: Array, step: Step) -> Array:
    move = move_of(pixels.shape[:2], step)
    (top, left), (height, width) = move.corner, move.canvas
    if step["op"] == "crop":
        return pixels[-top : height - top, -left : width - left]
    # Settings name a letterbox's interpolation. A step that names none is from a version 1 package, which used Pillow.
    scaled = resized(pixels, move.scaled, step.get("interpolation", "bilinear"))
    if move.scaled == move.canvas:
        return scaled
    canvas = np.full((height, width, pixels.shape[2]), step.get("pad_value", 114), pixels.dtype)
    canvas[top : top + move.scaled[0], left : left + move.scaled[1]] = scaled
    return canvas


def _color(pixels: Array, step: Step) -> Array:
    if step["order"] != "gray" or pixels.shape[2] == 1:
        return pixels[:, :, ::-1] if step["order"] == "bgr" else pixels
    luma = (pixels * np.array([0.299, 0.587, 0.114])).sum(2, keepdims=True)
    return np.asarray(np.rint(luma) if pixels.dtype == np.uint8 else luma, pixels.dtype)


def _normalize(pixels: Array, step: Step) -> Array:
    mean, std = (np.array(step.get(key, default), np.float32) for key, default in (("mean", 0), ("std", 1)))
    if not {mean.size, std.size} <= {1, pixels.shape[2]}:
        raise ConfigError(
            f"has {pixels.shape[2]} channel(s), but the normalize step has {mean.size} mean and {std.size} "
            "std value(s)\n  give one value, or one for each channel"
        )
    return np.asarray((pixels.astype(np.float32) / np.float32(step.get("divide", 1)) - mean) / std)


_STEPS = {"color": _color, "normalize": _normalize} | dict.fromkeys(GEOMETRIC, _moved)
