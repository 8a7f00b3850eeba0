"""Finds where an ONNX file holds its weights, from protobuf's wire format and without reading them."""

from collections.abc import Iterator
from mmap import mmap

_GRAPH, _INITIALIZER, _NAME, _RAW_DATA = 7, 5, 8, 9
_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


def weight_spans(model: mmap) -> Iterator[tuple[bytes, slice]]:
    """Each initializer's name, and the place of its raw data. The file must be one that protobuf wrote."""
    for graph in _fields(model, slice(0, len(model)), _GRAPH):
        for tensor in _fields(model, graph, _INITIALIZER):
            names = (model[each] for each in _fields(model, tensor, _NAME))
            yield from zip(names, _fields(model, tensor, _RAW_DATA), strict=False)


def _fields(data: mmap, message: slice, number: int) -> Iterator[slice]:
    """The places of a message's strings or inner messages with this field number."""
    at = message.start
    while at < message.stop:
        tag, at = _varint(data, at)
        if (kind := tag & 7) in _FIXED_BYTES:
            at += _FIXED_BYTES[kind]
            continue
        value, at = _varint(data, at)
        if kind == _DELIMITED:
            if tag >> 3 == number:
                yield slice(at, at + value)
            at += value


def _varint(data: mmap, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
        if data[at - 1] < 0x80:
            return value, at
