"""Digests of files, code and libraries. A file is read again only when the file system says that it changed."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_file, write_bytes

SETTLED_NS = 2 * 10**9
"""A file this young could change again without its times changing, so its digest is not remembered."""


def signature(path: Path | str) -> list[int]:
    """A file's size, times and inode. No one can set ctime, so a replacement that keeps size and mtime shows."""
    status = os.stat(path)  # noqa: PTH116 (a no-op build makes thousands, and Path is slow)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


class Digests:
    def __init__(self, index: Path | None = None) -> None:
        self._index, self._changed = index, False
        self._this_run: dict[str, str] = {}
        try:
            self._known: dict[str, Any] = dict(json.loads(index.read_bytes())) if index else {}
        except (OSError, ValueError, TypeError):
            self._known = {}

    def of(self, file: Path | str) -> str:
        if (path := os.fspath(file)) not in self._this_run:
            try:
                self._this_run[path] = self.current(path)
            except OSError as error:
                raise NpumakeError(f"{path}: cannot be read: {error.strerror}\n  check the path") from error
        return self._this_run[path]

    def current(self, path: str) -> str:
        """Digest a file that may change during the build, as a mended store entry does. `path` is absolute."""
        before = signature(path)
        if self._known.get(path, [None])[0] == before:
            return str(self._known[path][1])
        settled = time.time_ns() - before[2] > SETTLED_NS
        digest = digest_file(path)
        if settled and signature(path) == before:
            self._known[path], self._changed = [before, digest], True
        return digest

    def fact(self, name: str, compute: Callable[[], Any]) -> Any:
        """Remembers something that follows from a file's contents. `name` holds that file's digest."""
        if name not in self._known:
            self._known[name], self._changed = compute(), True
        return self._known[name]

    def save(self) -> None:
        """The index only saves time, so a store that cannot be written is no reason to fail."""
        if self._index and self._changed:
            kept = {name: value for name, value in self._known.items() if name[0] != "/" or os.path.lexists(name)}
            with suppress(NpumakeError):
                write_bytes(self._index, canonical_json(kept))
                self._changed = False


@cache
def library_version(name: str) -> str:
    """Builds for other hardware come under other names, such as onnxruntime-gpu."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return metadata.version(metadata.packages_distributions()[name.replace("-", "_")][0])
