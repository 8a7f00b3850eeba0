"""Keeps the loaded packages in step with the folder."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from npumake.errors import NpumakeError, listing, warn
from npumake.package.mxq import load_mxq
from npumake.serve.folder import find_packages
from npumake.serve.model import ServedModel
from npumake.serve.status import RequestError, Status
from npumake.serve.triton import VERSION

POLL_SECONDS = 1
SETTLING_SECONDS = 3
"""A file that is missing or damaged may be in the middle of a copy. The last good package serves until it has stayed
so for this long."""

Stamp = tuple[int, ...]


@dataclass
class RepositoryEntry:
    name: str
    file: Path
    model: ServedModel | None = None
    problem: str = ""
    """Why the file, as it was last seen, is not loaded."""
    stamp: Stamp | None = None
    seen: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Repository:
    """The models that are loaded. A request keeps the one that it started with, so replacing it disturbs none."""

    def __init__(self, folder: Path, target: str | None, report: Callable[[str], None]) -> None:
        self._folder, self._target, self._report = folder, target, report
        self._entries: dict[str, RepositoryEntry] = {}
        self._scanning = asyncio.Lock()

    async def model(self, name: str, version: str = "") -> ServedModel:
        """Get a model as its file is now, so that a request that follows a build is not answered by the old package."""
        if not self._named(name):
            await self._scan()
        entries = self._named(name)
        if len(entries) != 1:
            names = listing(f'"{each.name}"' for each in entries or self._entries.values()) or "none"
            remedy = f"name one of {names}, or serve with --target" if entries else f"the server has {names}"
            raise RequestError(f'there is no model "{name}"\n  {remedy}', Status.NOT_FOUND)
        (entry,) = entries
        if version not in ("", VERSION):
            raise RequestError(f'"{name}" has no version "{version}": expected "{VERSION}"', Status.NOT_FOUND)
        await self._update(entry)
        if entry.model is None:
            raise RequestError(f'the model "{name}" is not ready: {entry.problem}', Status.UNAVAILABLE)
        return entry.model

    async def entries(self) -> list[RepositoryEntry]:
        await self._scan()
        entries = [self._entries[name] for name in sorted(self._entries)]
        for entry in entries:
            await self._update(entry)
        return entries

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.entries()

    def _named(self, name: str) -> list[RepositoryEntry]:
        """A model that is built for only one target also answers to its own name."""
        if name in self._entries:
            return [self._entries[name]]
        return [
            e for e in self._entries.values() if e.file.stem == "model" and e.name == f"{name}.{e.file.parent.name}"
        ]

    async def _scan(self) -> None:
        async with self._scanning:
            files = await asyncio.to_thread(find_packages, self._folder, self._target)
            for name, file in files.items():
                self._entries.setdefault(name, RepositoryEntry(name, file)).file = file
            for name in [name for name, each in self._entries.items() if name not in files and each.model is None]:
                del self._entries[name]
                self._report(f"{name}: is gone")

    async def _update(self, entry: RepositoryEntry) -> None:
        if entry.problem or entry.stamp != _stamp(entry.file):
            await asyncio.shield(self._reload(entry))  # A client that gives up must not waste the loading.

    async def _reload(self, entry: RepositoryEntry) -> None:
        async with entry.lock:
            if (stamp := _stamp(entry.file)) != entry.stamp:
                try:
                    model = await asyncio.to_thread(_load, entry.name, entry.file)
                except NpumakeError as error:
                    if entry.model is None and str(error) != entry.problem:
                        warn(f"{entry.name}: is not ready: {error}")
                    entry.problem = str(error)
                else:
                    self._report(f"{entry.name}: {'reloaded' if entry.model else 'loaded'} from {entry.file}")
                    entry.model, entry.problem = model, ""
                entry.stamp, entry.seen = stamp, time.monotonic()
            elif entry.problem and entry.model and time.monotonic() - entry.seen > SETTLING_SECONDS:
                entry.model = None
                warn(f"{entry.name}: is no longer ready: {entry.problem}")


def _stamp(file: Path) -> Stamp:
    """What shows that a file, or the one that a link leads to, has changed. It is empty for a missing file."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _load(name: str, file: Path) -> ServedModel:
    try:
        if file.exists() and not file.is_file():
            raise NpumakeError(f"{file}: is not a plain file\n  remove it")
        model = ServedModel(name, load_mxq(file))
        model.warm_up()
    except NpumakeError:
        raise
    except Exception as error:  # One package must not take the others down, even by needing too much memory.
        raise NpumakeError(f"{file}: cannot be loaded: {error!r}\n  build it again") from error
    return model
