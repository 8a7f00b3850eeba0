"""The store's shards: partial results of calibration, with which a change to the samples runs only the new ones."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from npumake.files import digest_file, digest_json
from npumake.fleet.store import Receipt, Store, sign

SHARDS = "shards"
"""Their folder in the store, beside the stages'."""
FILE = "shard.npz"
_OF_THE_SAMPLES = ("calibration sample ", "order of ", "setting calibration.", "setting compile.device")

Loaded = TypeVar("Loaded")


class StoreShelf:
    """New shards wait in `aside` until the step has seen that none of its sources changed under it."""

    def __init__(self, store: Store, inputs: Mapping[str, object], aside: Path) -> None:
        """`inputs` are the step's ingredients, with the upstream files' digests."""
        self._store, self._aside = store, aside
        self._family = digest_json({k: v for k, v in inputs.items() if not k.startswith(_OF_THE_SAMPLES)})[:32]
        self._written: list[tuple[Sequence[str], Path]] = []
        self._numbers = itertools.count()

    @property
    def samples_run(self) -> int:
        return sum(len(samples) for samples, _ in self._written)

    def shards(self) -> list[list[str]]:
        keys = sorted(entry.name for entry in self._store.root.glob(f"{SHARDS}/{self._family}*"))
        return [receipt.summary["samples"] for key in keys if (receipt := self._store.receipt(SHARDS, key))]

    def read(self, samples: Sequence[str], load: Callable[[Path], Loaded]) -> Loaded | None:
        key = self._key(samples)
        with self._store.lock(SHARDS, key):
            if not self._store.whole(SHARDS, key):
                return None
            os.utime(self._store.entry(SHARDS, key))  # For `gc`.
            return load(self._store.entry(SHARDS, key) / FILE)

    def write(self, samples: Sequence[str], save: Callable[[Path], None]) -> None:
        folder = self._aside / f"{SHARDS}.{next(self._numbers)}"
        save(folder / FILE)
        receipt = Receipt({FILE: digest_file(folder / FILE)}, {"samples": sorted(samples)}, [])
        sign(folder, self._key(samples), receipt, {})
        self._written.append((samples, folder))

    def commit(self) -> None:
        for samples, folder in self._written:
            with self._store.lock(SHARDS, key := self._key(samples)):
                self._store.commit(folder, SHARDS, key)

    def _key(self, samples: Sequence[str]) -> str:
        return self._family + digest_json(sorted(samples))[:32]
