"""Parses a request's JSON without making a Python object of every value of its tensors.

Python's parser would take 40 times the text's size, and hold up every other thread until it is done. So the lists of
numbers are cut out and left as text, to be read piece by piece once their tensor's shape has been checked.
"""

import json
import math
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from npumake.serve.requests import InferenceRequest
from npumake.serve.status import RequestError, Status

JSON_LENGTH = "Inference-Header-Content-Length"
MAX_ENVELOPE_BYTES = 256 << 10
"""For all of a request's JSON but its lists of numbers."""
PIECE_BYTES = 64 << 10

_DATA = re.compile(rb'"data"\s{0,64}:\s{0,64}(?=\[)')
_SPACE, _PUNCTUATION = b" \t\r\n", b"[],"
_VALUES_AS_ZEROS = bytes(byte if byte in _PUNCTUATION else ord("0") for byte in range(256))
_BRACKETS_AS_SPACES = bytes.maketrans(b"[]", b"  ")
_MOST_AXES = 32

Body = TypeVar("Body")


@dataclass(frozen=True)
class JsonValues:
    """A flat or nested list of values that is still text, at `start:end` in the body."""

    body: bytearray
    start: int
    end: int

    def count(self) -> int:
        commas = self.body.count(b",", self.start, self.end)
        return commas + 1 if commas else int(bool(self.body[self.start : self.end].strip(_SPACE + b"[]")))

    def nesting(self, expected: Sequence[int]) -> list[int] | None:
        """The lengths of the nested lists, or None where they are uneven. Only the `expected` ones are verified."""
        skeleton = bytearray()
        for piece in self._pieces():
            marks = piece.translate(_VALUES_AS_ZEROS, _SPACE)
            if b"0[" in marks or b"]0" in marks:
                raise _not_json("a comma is missing beside a bracket")
            skeleton += marks.translate(None, b"0")
            skeleton += b","
        del skeleton[-1]
        if skeleton.count(b"[") == 1:
            return [self.count()]
        if skeleton == _skeleton(expected):
            return list(expected)
        start = skeleton[:_MOST_AXES]
        depths = range(len(start) - len(start.lstrip(b"[")), 0, -1)
        sizes = [skeleton.count(b"]" * (n - 1) + b",", 0, skeleton.find(b"]" * n) + 1) + 1 for n in depths]
        return sizes if len(sizes) > 1 and sizes != list(expected) and math.prod(sizes) == self.count() else None

    def batches(self) -> Iterator[list[Any]]:
        """The values in order, some thousands at a time."""
        for piece in self._pieces():
            try:
                yield json.loads(b"[" + piece.translate(_BRACKETS_AS_SPACES) + b"]")
            except ValueError as error:
                raise _not_json(getattr(error, "msg", str(error))) from error

    def _pieces(self) -> Iterator[bytearray]:
        """The text, divided at commas, which are left out."""
        start = self.start
        while start < self.end:
            comma = self.body.find(b",", start + PIECE_BYTES, self.end)
            yield self.body[start : (stop := self.end if comma < 0 else comma)]
            start = stop + 1


def parse_request(body: bytearray, end: int) -> InferenceRequest:
    """Parses the JSON in `body[:end]`. Each input's list of numbers becomes a `JsonValues`."""
    envelope, lists, copied, searched = bytearray(), dict[str, JsonValues](), 0, 0
    while found := _DATA.search(body, searched, min(end, copied + MAX_ENVELOPE_BYTES)):
        searched = found.end()
        if values := _list_at(body, searched, end):
            lists[name := secrets.token_hex(8)] = values
            envelope += body[copied : values.start] + f'"{name}"'.encode()
            _require_small(len(envelope))
            copied = searched = values.end
    _require_small(len(envelope) + end - copied)
    request = parsed(envelope + body[copied:end], InferenceRequest)
    for each in request.inputs:
        each.data = lists.get(each.data, each.data) if isinstance(each.data, str) else each.data
    return request


def parsed(text: bytes | bytearray, kind: type[Body]) -> Body:
    """Parse a small list whole, with Python's parser, which takes Infinity as Triton's clients write it."""
    try:
        return msgspec.convert(json.loads(text), kind)
    except msgspec.ValidationError as error:
        raise RequestError(f"the request is not as the protocol has it: {error}") from error
    except (ValueError, RecursionError) as error:
        raise _not_json(str(error)) from error


def _list_at(body: bytearray, start: int, end: int) -> JsonValues | None:
    """The list that opens at `start`, unless it holds strings or objects, or is not closed."""
    for mark in b'"{}':
        end = found if (found := body.find(mark, start, end)) >= 0 else end
    end = body.rfind(b"]", start, end) + 1
    is_whole = end > 0 and body.count(b"[", start, end) == body.count(b"]", start, end)
    return JsonValues(body, start, end) if is_whole else None


def _skeleton(shape: Sequence[int]) -> bytes:
    """The brackets and commas of nested lists of this shape."""
    text = b""
    for size in reversed(shape):
        text = b"[" + (text + b",") * (size - 1) + text + b"]"
    return text


def _require_small(size: int) -> None:
    if size > MAX_ENVELOPE_BYTES:
        raise RequestError(
            f"the request has over {MAX_ENVELOPE_BYTES} bytes of JSON beside its inputs' lists of numbers\n"
            f'  put only numbers under "data"; binary data needs {JSON_LENGTH}',
            Status.TOO_LARGE,
        )


def _not_json(why: str) -> RequestError:
    return RequestError(f"the request is not JSON: {why}\n  binary data needs {JSON_LENGTH}")
