"""Finds, removes and inserts an ONNX file's weights in protobuf's wire format.

protobuf itself would copy every weight three times, which takes longer than all else in importing a large model.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from mmap import mmap

Chunks = list[bytes | memoryview]
"""Bytes that belong one after another."""

_GRAPH, _INITIALIZER, _NAME, _RAW_DATA = 7, 5, 8, 9
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


def weight_spans(model: mmap) -> Iterator[tuple[bytes, slice]]:
    """Each initializer's name, and the place of its raw data. The file must be one that protobuf wrote."""
    for _, graph in _fields(model, slice(0, len(model)), _GRAPH):
        for _, tensor in _fields(model, graph, _INITIALIZER):
            names = (model[each] for _, each in _fields(model, tensor, _NAME))
            yield from zip(names, (each for _, each in _fields(model, tensor, _RAW_DATA)), strict=False)


def without_raw_data(model: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """The model with empty raw data in its initializers, and those data by the initializer's number.

    Raises ValueError if the bytes are not a whole message.
    """
    taken: dict[int, memoryview] = {}

    def take(number: int, data: memoryview) -> bytes:
        taken[number] = data
        return b""

    return b"".join(_with_changed_raw_data(model, take)), taken


def with_raw_data(model: bytes, data: Mapping[int, memoryview]) -> Chunks:
    """Fills the empty raw data of the initializers with these numbers."""
    return _with_changed_raw_data(memoryview(model), data.get)


def _with_changed_raw_data(model: memoryview, change: Callable[[int, memoryview], bytes | memoryview]) -> Chunks:
    numbers = count()

    def initializer(tensor: memoryview) -> Chunks:
        number = next(numbers)
        return _changed(tensor, _RAW_DATA, lambda data: [change(number, data)])

    return _changed(model, _GRAPH, lambda graph: _changed(graph, _INITIALIZER, initializer))


def _changed(message: memoryview, number: int, change: Callable[[memoryview], Chunks]) -> Chunks:
    """The message, with other contents in each string or inner message that has this field number."""
    chunks: Chunks = []
    done = 0
    for length_at, contents in _fields(message, slice(0, len(message)), number):
        new = change(message[contents])
        chunks += [message[done:length_at], _varint_bytes(sum(map(len, new))), *new]
        done = contents.stop
    return [*chunks, message[done:]]


def _fields(data: mmap | memoryview, message: slice, number: int) -> Iterator[tuple[int, slice]]:
    """For each of a message's strings or inner messages with this field number: where its length and its bytes lie."""
    at = message.start
    while at < message.stop:
        tag, after_tag = _varint(data, at)
        if (kind := tag & 7) not in (_VARINT, _DELIMITED, *_FIXED_BYTES) or not tag >> 3:
            raise ValueError(f"there is no field at byte {at}")
        value, start = (0, after_tag) if kind in _FIXED_BYTES else _varint(data, after_tag)
        if (at := start + (value if kind == _DELIMITED else _FIXED_BYTES.get(kind, 0))) > message.stop:
            raise ValueError(f"the field at byte {start} is cut short")
        if tag == number << 3 | _DELIMITED:
            yield after_tag, slice(start, at)


def _varint(data: mmap | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError(f"the number at byte {at} does not end")


def _varint_bytes(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint_bytes(value >> 7)
