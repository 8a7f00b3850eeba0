"""The .weights file: a header, and then each convolution's float32 arrays, with nothing to say their sizes."""

import math
import struct
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from npumake.errors import NpumakeError, listing
from npumake.files import read_bytes
from npumake.frontends.darknet.network import EPSILON, Convolution, DarknetLayer, DarknetNetwork
from npumake.numerics import Array

VERSION = struct.Struct("<3i")
"""Major, minor and revision. The count of images seen follows: 8 bytes from version 0.2 on, and before that 4."""
FLOAT = np.dtype("<f4")

Weights = Mapping[DarknetLayer, Mapping[str, Array]]


def read_weights(path: Path, network: DarknetNetwork, cfg: str) -> Weights:
    if not path.is_file():
        raise NpumakeError(
            f"{path}: is missing\n  put the weights beside {cfg}, or name them:  "
            f"model: {{path: {cfg}, weights: FILE}}  or  --weights FILE"
        )
    data = read_bytes(path)
    layout = [(layer, role, shape) for layer in network.layers for role, shape in _arrays(layer).items()]
    offsets = [*accumulate((math.prod(shape) * FLOAT.itemsize for *_, shape in layout), initial=_header_bytes(data))]
    if spare := len(data) - offsets[-1]:
        cut = [layer for (layer, *_), end in zip(layout, offsets[1:], strict=True) if end > len(data)]
        where = f", from {cut[0].name} (line {cut[0].line}) on" if cut else ""
        raise NpumakeError(
            f"{path}: has {len(data):,} bytes, but {cfg} needs {offsets[-1]:,}, with a header of {offsets[0]}: "
            f"{abs(spare):,} are {'left over' if spare > 0 else 'missing'}{where}\n"
            f"  {'it is for another .cfg' if spare > 0 else 'it is truncated, or for another .cfg'}: "
            "use the pair that was trained together"
        )
    weights: dict[DarknetLayer, dict[str, Array]] = {}
    for (layer, role, shape), offset in zip(layout, offsets, strict=False):
        weights.setdefault(layer, {})[role] = np.frombuffer(data, FLOAT, math.prod(shape), offset).reshape(shape)
    if wrong := [f"{layer.name} (line {layer.line})" for layer, arrays in weights.items() if not _are_sound(arrays)]:
        raise NpumakeError(
            f"{path}: holds NaN, infinity or a negative variance, in {listing(wrong)}\n"
            f"  it is damaged, its training diverged, or it is not for {cfg}: use another file"
        )
    return weights


def _header_bytes(data: bytes) -> int:
    major, minor, _ = VERSION.unpack(data[: VERSION.size].ljust(VERSION.size, b"\0"))
    return VERSION.size + (8 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 4)


def _arrays(layer: DarknetLayer) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a layer's arrays by name, in the order of the weights file."""
    if not isinstance(convolution := layer.operation, Convolution):
        return {}
    vectors = ("bias", "scale", "mean", "variance") if convolution.normalized else ("bias",)
    return {**dict.fromkeys(vectors, convolution.filters[:1]), "filters": convolution.filters}


def _are_sound(arrays: Mapping[str, Array]) -> bool:
    return all(np.isfinite(each).all() for each in arrays.values()) and bool(
        np.all(arrays.get("variance", 0) > -EPSILON)
    )
