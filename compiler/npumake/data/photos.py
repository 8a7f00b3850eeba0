"""Photos to pixels, and the declared preprocessing steps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from npumake.config.preprocessing import (
    ColorStep,
    CropStep,
    LetterboxStep,
    NormalizeStep,
    PreprocessingStep,
    ResizeStep,
    steps_of_kind,
)
from npumake.data.resampling import resized
from npumake.errors import ConfigError, NpumakeError
from npumake.files import refuse_lfs_pointer
from npumake.numerics import Array

DEFAULT_PAD_VALUE = 114


def read_photo(file: Path) -> Image.Image:
    """Read a photo as 8-bit RGB, turned upright by its EXIF orientation."""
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
    """Make an RGB photo of bytes that are laid out as [height, width, channel]."""
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def preprocess(photo: Image.Image, steps: Sequence[PreprocessingStep], grey: bool) -> Array:
    """Apply the steps, and return [height, width, channel]. `grey` asks for one channel where no step sets colours."""
    pixels = np.asarray(photo)
    if grey and not steps_of_kind(ColorStep, steps):
        steps = [ColorStep("gray"), *steps]
    for step in steps:
        pixels = _apply(step, pixels)
    return pixels


def _apply(step: PreprocessingStep, pixels: Array) -> Array:
    move = step.move(pixels.shape[:2])
    (top, left), (height, width) = move.corner, move.canvas
    match step:
        case CropStep():
            return pixels[-top : height - top, -left : width - left]
        case ResizeStep():
            return resized(pixels, move.scaled, step.interpolation or "bilinear")
        case LetterboxStep():
            fill = DEFAULT_PAD_VALUE if step.pad_value is None else step.pad_value
            canvas = np.full((height, width, pixels.shape[2]), fill, pixels.dtype)
            scaled = resized(pixels, move.scaled, step.interpolation or "bilinear")
            canvas[top : top + move.scaled[0], left : left + move.scaled[1]] = scaled
            return canvas
        case ColorStep("bgr"):
            return pixels[:, :, ::-1]
        case ColorStep("gray") if pixels.shape[2] > 1:
            luma = (pixels * np.array([0.299, 0.587, 0.114])).sum(2, keepdims=True)
            return np.asarray(np.rint(luma) if pixels.dtype == np.uint8 else luma, pixels.dtype)
        case NormalizeStep():
            return _normalize(pixels, step)
    return pixels


def _normalize(pixels: Array, step: NormalizeStep) -> Array:
    divide, mean, std = (np.array(each, np.float32) for each in step.constants)
    if not {mean.size, std.size} <= {1, pixels.shape[2]}:
        raise ConfigError(
            f"has {pixels.shape[2]} channel(s), but the normalize step has {mean.size} mean and {std.size} "
            "std value(s)\n  give one value, or one for each channel"
        )
    planes = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")  # NumPy is slow on rows of three values.
    planes /= divide.reshape(-1, 1, 1)
    planes -= mean.reshape(-1, 1, 1)
    planes /= std.reshape(-1, 1, 1)
    return np.moveaxis(planes, 0, 2)
