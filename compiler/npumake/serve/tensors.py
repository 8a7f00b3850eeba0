"""Arrays from a request's contents, and to a response's."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor, triton_to_np_dtype

from npumake.numerics import Array
from npumake.serve.json_request import JsonValues
from npumake.serve.requests import RequestInput
from npumake.serve.status import RequestError

BATCH_VALUES = 4096
"""How many values are Python objects at once. Other threads get their turn between batches."""
_UNEVEN = "its lists are uneven\n  nest them in that shape, or give one list"
_TAKES = {"b": ("b", "true or false"), "i": ("iu", "whole numbers"), "u": ("iu", "whole numbers")}
"""By the kind of a type: the kinds of values that it takes, and their name."""


def datatype_of(dtype: np.dtype[Any]) -> str | None:
    return str(name) if (name := np_to_triton_dtype(dtype)) else None


def decode(given: RequestInput) -> Array:
    """Make an array of an input's contents, whose datatype and shape have been checked."""
    dtype, count = np.dtype(triton_to_np_dtype(given.datatype)), math.prod(given.shape)
    what = f'the input "{given.name}" is {given.datatype} {given.shape}'
    if isinstance(given.data, memoryview):
        if len(given.data) != count * dtype.itemsize:
            raise RequestError(f"{what}, which takes {count * dtype.itemsize} bytes, but {len(given.data)} came")
        if dtype.kind == "b":
            return np.frombuffer(given.data, np.uint8).astype(bool).reshape(given.shape)
        return np.require(np.frombuffer(given.data, dtype.newbyteorder("<")), dtype, "A").reshape(given.shape)
    batches, array, filled = _batches(given, what), np.empty(count, dtype), 0
    for batch in batches:
        array[filled : filled + len(batch)] = _converted(np.asarray(batch), dtype, what)
        filled += len(batch)
    if filled != count:  # A comma stood where a value should.
        raise RequestError(f"{what}, which takes {count} values, but {filled} came")
    return array.reshape(given.shape)


def _batches(given: RequestInput, what: str) -> Iterator[Sequence[Any] | Array]:
    """Checks the count and the nesting of the values, and gives them a part at a time, to bound the memory."""
    data, count = [] if given.data is None else given.data, math.prod(given.shape)
    if isinstance(data, list | dict | str | int | float):
        try:  # A lone value, or a list with more than numbers in it.
            data = np.asarray(data).ravel()
        except ValueError as error:
            raise RequestError(f"{what}, but {_UNEVEN}") from error
    if (came := data.count() if isinstance(data, JsonValues) else len(data)) != count:
        raise RequestError(f"{what}, which takes {count} values, but {came} came")
    if not isinstance(data, JsonValues):
        return (data[start : start + BATCH_VALUES] for start in range(0, count, BATCH_VALUES))
    if (nesting := data.nesting(given.shape)) is None:
        raise RequestError(f"{what}, but {_UNEVEN}")
    if len(nesting) > 1 and nesting != given.shape:
        raise RequestError(f"{what}, but its lists are nested as {nesting}")
    return data.batches()


def _converted(values: Array, dtype: np.dtype[Any], what: str) -> Array:
    kinds, wanted = _TAKES.get(dtype.kind, ("fiu", "numbers"))
    if values.size and values.dtype.kind not in kinds:
        raise RequestError(f"{what}, whose values must be {wanted}")
    with np.errstate(over="ignore"):
        array = values.astype(dtype)
    if (np.isinf(array) != np.isinf(values) if dtype.kind == "f" else array != values).any():
        raise RequestError(f"{what}, but holds values outside the range of {datatype_of(dtype)}")
    return array


def json_contents(array: Array) -> Iterator[bytes]:
    """The values as a flat JSON list, a part at a time."""
    flat = array.ravel()
    yield b"["
    for start in range(0, flat.size, BATCH_VALUES):
        yield b", " * bool(start) + json.dumps(flat[start : start + BATCH_VALUES].tolist())[1:-1].encode()
    yield b"]"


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
