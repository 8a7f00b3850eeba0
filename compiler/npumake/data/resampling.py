"""Resizes pictures as the libraries that applications use do: Pillow, OpenCV and Darknet."""

import numpy as np
from PIL import Image

from npumake.config.preprocessing import Size
from npumake.numerics import Array

_PILLOW_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}
_OPENCV_UNIT = 1 << 11
"""OpenCV blends bytes with weights that are whole multiples of the inverse of this."""


def resized(pixels: Array, size: Size, interpolation: str) -> Array:
    """Resize [height, width, channel] pixels. Bytes are rounded to bytes again."""
    if interpolation in _PILLOW_FILTERS:
        return _with_pillow(pixels, size, _PILLOW_FILTERS[interpolation])
    positions = {"opencv": _aligning_edges, "darknet": _aligning_corner_pixels}[interpolation]
    rows, columns = (positions(old, new) for old, new in zip(pixels.shape[:2], size, strict=True))
    if interpolation == "opencv" and pixels.dtype == np.uint8:
        return _blended_in_fixed_point(pixels, rows, columns)
    blended = _blended(_blended(pixels, columns, axis=1), rows, axis=0)
    return np.asarray(np.rint(blended) if pixels.dtype == np.uint8 else blended, pixels.dtype)


def sampled(pixels: Array, rows: Array, columns: Array) -> Array:
    """Blend [height, width, channel] pixels at these rows and columns, which count from the picture's edge."""
    return _blended(_blended(pixels, rows - 0.5, axis=0), columns - 0.5, axis=1)


def _with_pillow(pixels: Array, size: Size, method: Image.Resampling) -> Array:
    """Resize with Pillow: colour bytes together, as torchvision does, and anything else plane by plane."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.asarray(Image.fromarray(pixels).resize(size[::-1], method))
    planes = [Image.fromarray(plane).resize(size[::-1], method) for plane in np.moveaxis(pixels, 2, 0)]
    return np.stack([np.asarray(plane) for plane in planes], axis=2)


def _aligning_edges(old: int, new: int) -> Array:
    """Where each new pixel lies among the old ones, when the outer edges of the two pictures coincide."""
    return ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)


def _aligning_corner_pixels(old: int, new: int) -> Array:
    """Where each new pixel lies among the old ones, when the centres of the first and last pixels coincide."""
    return np.linspace(0, old - 1, new, dtype=np.float32)


def _neighbours(pixels: Array, positions: Array, axis: int) -> tuple[Array, Array, Array]:
    """The pixels before and after each position along an axis, and the weight of the one after."""
    before = np.floor(positions).astype(np.intp)
    weight = (positions - before).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
    return pixels.take(before, axis, mode="clip"), pixels.take(before + 1, axis, mode="clip"), weight


def _blended(pixels: Array, positions: Array, axis: int) -> Array:
    before, after, weight = _neighbours(pixels, positions, axis)
    return np.asarray(before * (1 - weight) + after * weight)


def _blended_in_fixed_point(pixels: Array, rows: Array, columns: Array) -> Array:
    """Resize bytes as OpenCV does. The shifts drop the low bits that its 16-bit vector arithmetic drops."""

    def whole(weight: Array) -> Array:
        return np.asarray(np.rint(weight * _OPENCV_UNIT), np.int32)

    # NumPy is quickest on long rows, so a row's pixels and channels are one axis.
    (_, width, channels), flat = pixels.shape, pixels.reshape(len(pixels), -1)
    lefts, rights, weight = _neighbours(np.arange(width * channels).reshape(width, channels), columns, axis=0)
    wide = flat.take(lefts.ravel(), 1) * whole(1 - weight).repeat(channels)
    wide += flat.take(rights.ravel(), 1) * whole(weight).repeat(channels)
    wide >>= 4
    above, below, weight = _neighbours(wide, rows, axis=0)
    for each, share in ((above, 1 - weight), (below, weight)):
        each *= whole(share)
        each >>= 16
    above += below
    above += 2
    above >>= 2
    return above.astype(np.uint8).reshape(len(rows), len(columns), channels)
