"""Reads array samples, and fits them to a model's input. Axes are moved or added, never merely reshaped."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npumake.errors import ConfigError, NpumakeError
from npumake.files import refuse_lfs_pointer
from npumake.graph.model import Shape
from npumake.numerics import Array

UNNAMED = ""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[np.generic]
    shape: Shape
    channels_last: bool
    """For an image: whether the model reads its last axis as the channel."""

    @property
    def channels(self) -> int:
        return self.shape[-1 if self.channels_last else -3] if len(self.shape) >= 3 else 1

    def __str__(self) -> str:
        return f'the input "{self.name}" is {list(self.shape)}'


def read_arrays(file: Path) -> dict[str, Array]:
    """By name. A .npy file is mapped, not read, so that a large stack costs no memory."""
    try:
        loaded = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {UNNAMED: loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        refuse_lfs_pointer(file)
        raise NpumakeError(
            "is truncated, or is not a NumPy file of plain numbers\n  write it again with numpy.save or numpy.savez"
        ) from error


def stacked(array: Array, wanted: Input, layout: str) -> Array:
    """The samples in `array`, along a new first axis. There are several where its batch axis is longer."""
    if (single := _fitted(array, wanted, layout)) is not None:
        return single[None]
    if array.ndim >= max(len(wanted.shape), 1) and len(array) and _fitted(array[0], wanted, layout) is not None:
        return array
    order = "" if layout == "auto" else f" and sample_layout is {layout}"
    raise NpumakeError(
        f"has the shape {list(array.shape)}, but {wanted}{order}\n"
        "  save it in that shape; for an image, HWC or CHW with or without the batch axis will do"
    )


def conformed(array: Array, wanted: Input, layout: str) -> Array:
    """One sample, with the input's shape and type."""
    fitted = array if array.shape == wanted.shape and layout == "auto" else _fitted(array, wanted, layout)
    if fitted is None:
        raise NpumakeError(
            f"has the shape {list(array.shape)} once prepared, but {wanted}\n  set compile.preprocessing to "
            "give that size, as in  [{op: resize, height: H, width: W}, {op: normalize, divide: 255}]"
        )
    if fitted.dtype.kind not in "fiub":
        raise NpumakeError(f"holds {fitted.dtype} values, not numbers\n  save it as {wanted.dtype}")
    with np.errstate(all="ignore"):
        cast = np.array(fitted, wanted.dtype, order="C")
    if not np.isfinite(fitted).all() or not np.isfinite(cast).all():
        what = "NaN" if np.isnan(fitted).any() else f"values that are infinite as {wanted.dtype}"
        raise NpumakeError(f'holds {what} for the input "{wanted.name}"\n  replace or remove it')
    if wanted.dtype.kind != "f" and (cast != fitted).any():
        raise NpumakeError(f'holds values that the {wanted.dtype} input "{wanted.name}" cannot take\n  round them')
    return cast


def _fitted(array: Array, wanted: Input, layout: str) -> Array | None:
    shape = wanted.shape
    is_image = len(shape) == 4 or (len(shape) == 3 and layout != "auto")
    if is_image and array.ndim in (3, 4) and (array.ndim == 3 or len(array) in (1, shape[0])):
        readings = {
            order: moved
            for order in (("hwc", "chw") if layout == "auto" else (layout,))
            if (moved := _in_model_order(array, order, wanted)).shape[-3:] == shape[-3:]
        }
        if len(readings) == 2 and array.shape[-1] > 1 and array.shape != shape:
            raise ConfigError(
                f"has the shape {list(array.shape)}, which could be HWC or CHW\n"
                "  say which:  compile: {sample_layout: hwc}  or  chw"
            )
        if array.shape == shape and layout == "auto":
            return array
        if readings:
            moved = next(iter(readings.values()))
            return np.broadcast_to(moved.reshape(moved.shape[-len(shape) :]), shape)
        if layout != "auto":
            return None
    return array.reshape(shape) if _long_axes(array.shape) == _long_axes(shape) else None


def _in_model_order(array: Array, order: str, wanted: Input) -> Array:
    return np.moveaxis(array, -1 if order == "hwc" else -3, -1 if wanted.channels_last else -3)


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
