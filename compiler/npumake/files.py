"""Atomic writes, locks and content digests."""

import fcntl
import hashlib
import json
import mmap
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from npumake.errors import NpumakeError

LFS_POINTER = b"version https://git-lfs"
_SMALL_FILE_BYTES = 1024
"""A Git LFS pointer is smaller."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file to write, which atomically replaces `path` once it is complete."""
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NpumakeError(
            f"{path}: cannot be written: {error.strerror}\n  check the folder and the free space there"
        ) from error


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock a file, and yield whether the lock is held: always, with `wait`. The lock dies with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_json(path: Path, document: object) -> None:
    write_bytes(path, json.dumps(document, indent=2, ensure_ascii=True, allow_nan=False).encode() + b"\n")


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise NpumakeError(f"{path}: cannot be read: {error.strerror}\n  check the path") from error
    if data.startswith(LFS_POINTER):
        raise NpumakeError(f"{path}: is a Git LFS pointer, not the file itself\n  fetch it:  git lfs pull")
    return data


def mapped(path: Path) -> memoryview:
    """A file's bytes, which are read only as they are used. They must be copied if they are to outlive the file."""
    with suppress(OSError):  # Not every file system can map a file. Reading it works there, or says what is wrong.
        if path.stat().st_size >= _SMALL_FILE_BYTES:
            with path.open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return memoryview(read_bytes(path))


def refuse_lfs_pointer(path: Path) -> None:
    """Raise an error if a file that could not be parsed is a Git LFS pointer."""
    if path.is_file() and path.stat().st_size < _SMALL_FILE_BYTES:
        read_bytes(path)


def read_text(path: Path) -> str:
    """Read UTF-8 text, or the UTF-16 that PowerShell and Excel write."""
    try:
        data = read_bytes(path)
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise NpumakeError(f"{path}: is not UTF-8 text\n  save it as UTF-8") from error


def read_json(path: Path) -> Any:
    return json.loads(read_bytes(path))


def canonical_json(document: object) -> bytes:
    """Serialize a document so that equal documents give equal bytes."""
    return json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest_json(document: object) -> str:
    return hashlib.sha256(canonical_json(document)).hexdigest()


def digest_chunks(chunks: Iterable[bytes | memoryview]) -> bytes:
    """The SHA-256 of bytes that lie in several pieces."""
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest()


def digest_file(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
