"""Frees space in the store."""

import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from npumake.fleet.results.state import State
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Store, files_in
from npumake.fleet.store.leases import keys_in_use, no_new_leases
from npumake.fleet.store.shards import SHARDS


@dataclass(frozen=True)
class StoreEntry:
    stage: str
    key: str
    size: int
    last_used: float


@dataclass(frozen=True)
class Collected:
    removed: list[StoreEntry]
    kept: list[StoreEntry]
    in_use: list[StoreEntry]
    """Of those kept."""


def collect(store: Store, older_than: float | None, max_size: int | None, dry_run: bool) -> Collected:
    """Takes what has not been used for `older_than` seconds, and then the least recently used down to `max_size`."""
    if not store.root.is_dir():
        return Collected([], [], [])
    with no_new_leases(store):
        used = keys_in_use(store, tidy=not dry_run) | State.read().all_keys()
        entries = sorted(_entries(store), key=lambda entry: entry.last_used)
        size, now, removed, kept = sum(entry.size for entry in entries), time.time(), [], []
        for entry in entries:
            old = older_than is not None and now - entry.last_used >= older_than
            wanted = entry.key not in used and (old or (max_size is not None and size > max_size))
            if wanted and (dry_run or _remove(store, entry)):
                removed.append(entry)
                size -= entry.size
            else:
                kept.append(entry)
        if not dry_run:
            _remove_litter(store, used | {entry.key for entry in kept})
    return Collected(removed, kept, [entry for entry in kept if entry.key in used])


def _entries(store: Store) -> list[StoreEntry]:
    entries = []
    for folder in (each for stage in (*STAGES, SHARDS) for each in store.root.glob(f"{stage}/[!.]*/")):
        try:
            size = sum(file.stat().st_size for file in files_in(folder).values())
            entries.append(StoreEntry(folder.parent.name, folder.name, size, folder.stat().st_mtime))
        except FileNotFoundError:  # A running build is mending it.
            continue
    return entries


def _remove(store: Store, entry: StoreEntry) -> bool:
    with store.lock(entry.stage, entry.key, wait=False) as held:
        if held:
            shutil.rmtree(store.entry(entry.stage, entry.key))
        return held


def _remove_litter(store: Store, alive: Collection[str]) -> None:
    """What killed steps left, and the locks and notes of entries that are gone."""
    for path in (each for stage in (*STAGES, SHARDS) for each in store.root.glob(f"{stage}/.*")):
        name, kind = Path(path.name[1:]).stem, path.suffix
        if kind == ".partial" and path.is_dir() and name not in alive:
            shutil.rmtree(path, ignore_errors=True)
        elif (kind == ".lock" and name not in alive) or (
            kind == ".key" and store.key_with_inputs(path.parent.name, name) not in alive
        ):
            path.unlink(missing_ok=True)
