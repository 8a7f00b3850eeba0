"""The store: each result is a folder `<stage>/<key>/`, which counts only if it matches its receipt."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from npumake.errors import NpumakeError
from npumake.files import digest_file, digest_json, write_bytes, write_json

RECEIPT = "receipt.json"


@dataclass(frozen=True)
class Receipt:
    files: dict[str, str]
    """Digests by name."""
    ingredients: dict[str, str]
    """All that the key was made from, which tells a later build what has changed."""
    summary: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def here(cls) -> "Store":
        return cls(Path(os.environ.get("NPUMAKE_STORE") or ".npumake").expanduser().absolute())

    @property
    def digest_index(self) -> Path:
        """One for each project, so that projects which share a store do not write over each other's."""
        return self.root / "index" / f"{digest_json(str(Path.cwd()))[:16]}.json"

    def entry(self, stage: str, key: str) -> Path:
        return self.root / stage / key

    def receipt(self, stage: str, key: str) -> Receipt | None:
        try:
            fields = json.loads((self.entry(stage, key) / RECEIPT).read_bytes())
            return Receipt(**fields) if fields.pop("sha256") == digest_json(fields) else None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def whole(self, stage: str, key: str, digest: Callable[[Path], str] = digest_file) -> Receipt | None:
        """The receipt, if every file is as it says."""
        receipt, entry = self.receipt(stage, key), self.entry(stage, key)
        try:
            return receipt if receipt and all(digest(entry / n) == d for n, d in receipt.files.items()) else None
        except (OSError, NpumakeError):
            return None

    def lock(self, stage: str, key: str) -> FileLock:
        return FileLock(self.root / stage / f".{key}.lock")

    @contextmanager
    def aside(self, stage: str, key: str) -> Iterator[Path]:
        """An empty folder to compute in, for the holder of the key's lock. A killed step's leftovers go first."""
        folder = self.root / stage / f".{key}.partial"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def commit(self, folder: Path, stage: str, key: str, receipt: Receipt) -> None:
        write_json(folder / RECEIPT, asdict(receipt) | {"sha256": digest_json(asdict(receipt))})
        shutil.rmtree(self.entry(stage, key), ignore_errors=True)
        folder.rename(self.entry(stage, key))

    def key_with_inputs(self, stage: str, inputs: str) -> str | None:
        """The key of an entry that was computed from inputs with this digest, under whatever upstream keys."""
        note = self.root / stage / f".{inputs}.key"
        key = note.read_text(errors="replace") if note.is_file() else ""
        return key if key.isalnum() else None

    def note_inputs(self, stage: str, inputs: str, key: str) -> None:
        write_bytes(self.root / stage / f".{inputs}.key", key.encode())
