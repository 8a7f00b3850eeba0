"""The MXQ's envelope: a prefix with version and checksum, a JSON header, and the arrays that it refers to."""

import hashlib
import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_chunks, read_bytes, replacing
from npumake.numerics import Array

MAGIC = b"NPUMAKE-MXQ\n"
VERSION = 2
PREFIX = struct.Struct("<12sIQQ32s")
"""Magic, version, the file's length, the header's length, and the SHA-256 of all that follows."""
ALIGNMENT = 64


class Payload:
    """Collects arrays, and gives for each the reference that the header holds. Equal ones are stored once."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self._offsets, self._size = dict[bytes, int](), 0

    def add(self, array: Array | bytes) -> dict[str, Any]:
        data, chunk = (np.frombuffer(array, np.uint8), array) if isinstance(array, bytes) else (array, array.tobytes())
        if chunk not in self._offsets:
            self._offsets[chunk] = self._size
            self.chunks += [chunk, bytes(-len(chunk) % ALIGNMENT)]
            self._size += len(chunk) + len(self.chunks[-1])
        return {"offset": self._offsets[chunk], "dtype": data.dtype.name, "shape": list(data.shape)}


def write_container(path: Path, header: dict[str, Any], payload: Payload) -> None:
    text = canonical_json(header)
    chunks = [text.ljust(len(text) + -len(text) % ALIGNMENT), *payload.chunks]
    checksum = digest_chunks(chunks)
    with replacing(path) as file:
        file.write(PREFIX.pack(MAGIC, VERSION, PREFIX.size + sum(map(len, chunks)), len(chunks[0]), checksum))
        file.writelines(chunks)


def read_container(path: Path) -> tuple[int, dict[str, Any], memoryview]:
    """The file's version, header and arrays, once its length and checksum are found right."""
    data = memoryview(read_bytes(path))
    if not is_mxq(bytes(data[: len(MAGIC)])):
        raise NpumakeError(
            f"{path}: is not an npumake MXQ file\n  npumake build writes one at build/MODEL/TARGET/model.mxq"
        )
    if len(data) < PREFIX.size:
        raise NpumakeError(f"{path}: this MXQ file is truncated\n  copy or build it again")
    _, version, length, header_length, checksum = PREFIX.unpack_from(data)
    if version > VERSION:
        raise NpumakeError(
            f"{path}: is MXQ version {version}, newer than this npumake reads ({VERSION})\n"
            "  upgrade npumake, or build the package again with this one"
        )
    if len(data) < length:
        raise NpumakeError(
            f"{path}: this MXQ file is truncated: it has {len(data):,} of {length:,} bytes\n  copy or build it again"
        )
    rest = data[PREFIX.size :]
    if version < 1 or len(data) != length or hashlib.sha256(rest).digest() != checksum:
        raise NpumakeError(f"{path}: this MXQ file is damaged: its checksum is wrong\n  copy or build it again")
    return version, json.loads(bytes(rest[:header_length])), rest[header_length:]


def array_at(payload: memoryview, reference: dict[str, Any]) -> Array:
    count = math.prod(reference["shape"])
    return np.frombuffer(payload, np.dtype(reference["dtype"]), count, reference["offset"]).reshape(reference["shape"])


def is_mxq(start: bytes) -> bool:
    return start.startswith(MAGIC)
