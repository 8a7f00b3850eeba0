"""The store's shards: partial results of calibration, with which a change to the samples runs only the new ones."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

from npumake.files import digest_file, digest_json, read_json, write_json
from npumake.fleet.keys.dependencies.values import still_hold
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import CALIBRATION, HELD_OUT_OF_CALIBRATION, Ingredient, IngredientKind, Ingredients
from npumake.fleet.store.entries import Receipt, Store, sign

SHARDS = "shards"
"""Their folder in the store, beside the stages'."""
FILE = "shard.npz"
_SAMPLES = "samples.json"
_NO_BEARING = {
    CALIBRATION.order,
    CALIBRATION.limit,
    HELD_OUT_OF_CALIBRATION,
    Ingredient(IngredientKind.SETTING, "compile.device"),
}
"""These choose the samples and the provider, and leave what one sample gives on one provider alone."""

Loaded = TypeVar("Loaded")


class StoredShards:
    """New shards wait in `aside` until the step has seen that none of its sources changed under it."""

    def __init__(self, store: Store, inputs: Ingredients, aside: Path) -> None:
        """`inputs` are the step's ingredients, with the upstream files' digests."""
        self._store, self._aside = store, aside
        bearing = (
            each for each in inputs.keys() - _NO_BEARING if each.kind not in (CALIBRATION.sample, IngredientKind.PLACE)
        )
        self._family = digest_json({str(each): inputs[each] for each in bearing})[:32]
        self.dependencies: Ingredients = {}
        """What plugins read to compute the stored shards. A step that takes those depends on it too."""
        self._usable: list[list[str]] = []
        digests = Digests()
        for key in sorted(key for key in store.keys(SHARDS) if key.startswith(self._family)):
            receipt, dependencies = store.receipt(SHARDS, key), store.ingredients(SHARDS, key)
            if receipt and dependencies is not None and still_hold(dependencies, digests):
                self._usable.append(receipt.summary["samples"])
                self.dependencies |= dependencies

    @property
    def samples_run(self) -> int:
        return sum(len(read_json(folder / _SAMPLES)) for folder in self._waiting())

    def shards(self) -> list[list[str]]:
        return self._usable

    def read(self, samples: Sequence[str], load: Callable[[Path], Loaded]) -> Loaded | None:
        key = self._key(samples)
        with self._store.lock(SHARDS, key):
            dependencies = self._store.ingredients(SHARDS, key) if self._store.whole(SHARDS, key) else None
            if dependencies is None or not dependencies.items() <= self.dependencies.items():
                return None
            os.utime(self._store.entry(SHARDS, key))  # For `gc`.
            return load(self._store.entry(SHARDS, key) / FILE)

    def write(self, samples: Sequence[str], save: Callable[[Path], None]) -> None:
        folder = Path(mkdtemp(prefix=f"{SHARDS}.", dir=self._aside))
        folder.chmod(self._aside.stat().st_mode)  # As for the other users of a shared store.
        save(folder / FILE)
        write_json(folder / _SAMPLES, sorted(samples))

    def commit(self, dependencies: Ingredients) -> None:
        for folder in self._waiting():
            samples = read_json(folder / _SAMPLES)
            (folder / _SAMPLES).unlink()
            key = self._key(samples)
            sign(folder, key, Receipt({FILE: digest_file(folder / FILE)}, {"samples": samples}, []), dependencies)
            with self._store.lock(SHARDS, key):
                self._store.commit(folder, SHARDS, key)

    def _waiting(self) -> list[Path]:
        return sorted(self._aside.glob(f"{SHARDS}.*"))

    def _key(self, samples: Sequence[str]) -> str:
        return self._family + digest_json(sorted(samples))[:32]
