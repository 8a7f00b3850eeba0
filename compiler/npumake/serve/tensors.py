"""Arrays from a request's contents, and to a response's."""

import math
from typing import Any

import numpy as np
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor, triton_to_np_dtype

from npumake.numerics import Array
from npumake.serve.requests import Input
from npumake.serve.status import RequestError

_TAKES = {"b": ("b", "true or false"), "i": ("iu", "whole numbers"), "u": ("iu", "whole numbers")}
"""By the kind of a type: the kinds of values that it takes, and their name."""


def datatype_of(dtype: np.dtype[Any]) -> str | None:
    return str(name) if (name := np_to_triton_dtype(dtype)) else None


def decode(given: Input) -> Array:
    """The datatype and the shape have been checked."""
    dtype, count = np.dtype(triton_to_np_dtype(given.datatype)), math.prod(given.shape)
    what = f'the input "{given.name}" is {given.datatype} {given.shape}'
    if isinstance(given.data, memoryview):
        if len(given.data) != count * dtype.itemsize:
            raise RequestError(f"{what}, which takes {count * dtype.itemsize} bytes, but {len(given.data)} came")
        if dtype.kind == "b":
            return np.frombuffer(given.data, np.uint8).astype(bool).reshape(given.shape)
        return np.require(np.frombuffer(given.data, dtype.newbyteorder("<")), dtype, "A").reshape(given.shape)
    try:
        values = np.asarray([] if given.data is None else given.data)
    except ValueError as error:
        raise RequestError(f"{what}, but its lists are uneven\n  nest them in that shape, or give one list") from error
    if values.size != count:
        raise RequestError(f"{what}, which takes {count} values, but {values.size} came")
    if values.ndim > 1 and list(values.shape) != given.shape:
        raise RequestError(f"{what}, but its lists are nested as {list(values.shape)}")
    kinds, wanted = _TAKES.get(dtype.kind, ("fiu", "numbers"))
    if count and values.dtype.kind not in kinds:
        raise RequestError(f"{what}, whose values must be {wanted}")
    with np.errstate(over="ignore"):
        array = values.astype(dtype)
    if (np.isinf(array) != np.isinf(values) if dtype.kind == "f" else array != values).any():
        raise RequestError(f"{what}, but holds values outside the range of {given.datatype}")
    return array.reshape(given.shape)


def raw_contents(array: Array) -> bytes:
    if array.dtype == object:
        return bytes(serialize_byte_tensor(array).item()) if array.size else b""
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def top_classes(scores: Array, count: int, batched: bool) -> Array:
    """Triton's classification extension: "value:index" for the highest values of each sample."""
    rows = scores.reshape(len(scores) if batched else 1, -1)
    order = np.argsort(-rows.astype(np.float64), kind="stable")[:, :count]
    texts = np.array([[f"{row[i]!s}:{i}" for i in top] for row, top in zip(rows, order, strict=True)], object)
    return texts if batched else texts[0]
