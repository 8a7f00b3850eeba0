"""The store: each result is a folder `<stage>/<key>/`, which counts only if it matches its receipt."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from npumake.errors import NpumakeError
from npumake.files import canonical_json, digest_file, digest_json, locked, replacing, write_bytes
from npumake.fleet.keys.ingredients import Ingredients, by_name, read_ingredients
from npumake.fleet.store import patches

RECEIPT = "receipt.json"
INGREDIENTS = "ingredients.json"
"""All that the key was made from, which tells a later build what has changed. It is apart since it may be long."""
DEPLOY = "deploy"
"""The one folder that an entry may have, with a real chip's files."""


@dataclass(frozen=True)
class Receipt:
    files: dict[str, str]
    """Digests by name."""
    summary: dict[str, Any]
    warnings: list[str]
    patches: dict[str, str] = field(default_factory=dict)
    """For those of `files` that are stored as patches on the model's import: the patches' digests."""
    base: dict[str, str] = field(default_factory=dict)
    """The files of the import that the patches were made on."""

    @property
    def stored(self) -> dict[str, str]:
        """The digests of the files that the entry really has."""
        whole = {name: digest for name, digest in self.files.items() if name not in self.patches}
        return whole | {name + patches.SUFFIX: digest for name, digest in self.patches.items()}

    def fits(self, imported: "Receipt | None") -> bool:
        """Whether its patches, if it has any, apply to this import. One that ran again may have given other bytes."""
        return not self.patches or (imported is not None and imported.files == self.base)

    @property
    def is_reusable(self) -> bool:
        """An evaluation whose metric failed is kept for its SQNR. Like any failure, it is tried again next time."""
        return not self.summary.get("metric_error")


@dataclass(frozen=True)
class StoredFile:
    path: str
    digest: str
    base: str | None = None
    """The import's entry, if the file is stored as a patch on that."""

    def copy_to(self, target: BinaryIO) -> None:
        if self.base:
            patches.restore(Path(self.path + patches.SUFFIX), Path(self.base), target)
            return
        with Path(self.path).open("rb") as original:
            shutil.copyfileobj(original, target)


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def here(cls) -> "Store":
        return cls(Path(os.environ.get("NPUMAKE_STORE") or ".npumake").expanduser().absolute())

    @property
    def digest_index(self) -> Path:
        """The file of remembered digests. Each project has its own, since projects may share a store."""
        return self.root / "index" / f"{project_id()}.json"

    def entry(self, stage: str, key: str) -> Path:
        return self.root / stage / key

    def file(self, stage: str, key: str, name: str, receipt: Receipt, import_key: str) -> StoredFile:
        base = f"{self.root}/import/{import_key}" if name in receipt.patches else None
        return StoredFile(f"{self.root}/{stage}/{key}/{name}", receipt.files[name], base)

    def readable(self, stage: str, key: str, name: str, import_key: str, scratch: Path) -> Path:
        """A path at which to read an entry's file and its sidecar. Patched ones are first restored in `scratch`."""
        receipt = self.receipt(stage, key)
        own = [each for each in receipt.files if each.startswith(name)] if receipt else []
        if not (receipt and receipt.patches.keys() & own):
            return self.entry(stage, key) / name
        if not receipt.fits(self.receipt("import", import_key)):
            raise NpumakeError(f"{self.entry('import', import_key)}: changed during the build\n  build again")
        for each in own:
            with replacing(scratch / each) as copy:
                self.file(stage, key, each, receipt, import_key).copy_to(copy)
        return scratch / name

    def keys(self, stage: str) -> list[str]:
        try:
            return [name for name in os.listdir(self.root / stage) if name[0] != "."]  # noqa: PTH208 (Path is slow)
        except OSError:
            return []

    def receipt(self, stage: str, key: str) -> Receipt | None:
        return read_receipt(f"{self.root}/{stage}/{key}", key)

    def ingredients(self, stage: str, key: str) -> Ingredients | None:
        written = _unsealed(f"{self.root}/{stage}/{key}/{INGREDIENTS}", key)
        return None if written is None else read_ingredients(written)

    def whole(self, stage: str, key: str, digest: Callable[[str], str] = digest_file) -> Receipt | None:
        return whole(f"{self.root}/{stage}/{key}", key, digest)

    def lock(self, stage: str, key: str, wait: bool = True) -> AbstractContextManager[bool]:
        return locked(self.root / stage / f".{key}.lock", wait=wait)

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

    def commit(self, folder: Path, stage: str, key: str) -> None:
        shutil.rmtree(self.entry(stage, key), ignore_errors=True)
        folder.rename(self.entry(stage, key))

    def key_with_inputs(self, stage: str, inputs: str) -> str | None:
        """The key of an entry that was computed from inputs with this digest, under whatever upstream keys."""
        note = _unsealed(f"{self.root}/{stage}/.{inputs}.key", inputs)
        return note["key"] if note else None

    def note_inputs(self, stage: str, inputs: str, key: str) -> None:
        _seal(self.root / stage / f".{inputs}.key", inputs, {"key": key})


def files_in(entry: Path) -> dict[str, Path]:
    """The files of an entry, or of its copy in the build folder, by name."""
    found = (file for pattern in ("*", f"{DEPLOY}/*") for file in sorted(entry.glob(pattern)) if file.is_file())
    return {file.relative_to(entry).as_posix(): file for file in found}


def is_plain_name(name: str) -> bool:
    """Whether a name from a receipt or an archive is one that `files_in` could give."""
    return "/" not in name.removeprefix(f"{DEPLOY}/")


def project_id() -> str:
    return digest_json(str(Path.cwd()))[:16]


def sign(folder: Path, key: str, receipt: Receipt, ingredients: Ingredients) -> None:
    """Makes a folder of results an entry."""
    _seal(folder / INGREDIENTS, key, by_name(ingredients))
    files = receipt.files | {INGREDIENTS: digest_file(folder / INGREDIENTS)}
    _seal(folder / RECEIPT, key, vars(receipt) | {"files": files})


def read_receipt(folder: str | Path, key: str) -> Receipt | None:
    return whole(folder, key, None)


def whole(folder: str | Path, key: str, digest: Callable[[str], str] | None = digest_file) -> Receipt | None:
    """The receipt, if it was written for this key and every file is as it says."""
    if (fields := _unsealed(f"{folder}/{RECEIPT}", key)) is None:
        return None
    try:
        files = (receipt := Receipt(**fields)).stored.items()
        if digest and not all(is_plain_name(name) and digest(f"{folder}/{name}") == d for name, d in files):
            return None
        del receipt.files[INGREDIENTS]
        return receipt
    except (OSError, NpumakeError, KeyError, TypeError, AttributeError):
        return None


def _seal(file: Path, key: str, document: Mapping[str, Any]) -> None:
    """JSON that begins with a digest of its key and its contents, so that it is neither damaged nor misplaced."""
    body = canonical_json(document)
    write_bytes(file, b'["%b",\n%b\n]' % (sha256(key.encode() + body).hexdigest().encode(), body))


def _unsealed(file: str, key: str) -> dict[str, Any] | None:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a no-op build reads thousands, and Path is slow)
            return unseal(stream.read(), key)
    except OSError:
        return None


def unseal(data: bytes, key: str) -> dict[str, Any] | None:
    """The document in a receipt or a list of ingredients, unless it is damaged or belongs to another key."""
    try:
        seal, body, _ = data.split(b"\n")
        return dict(json.loads(body)) if seal[2:-2].decode() == sha256(key.encode() + body).hexdigest() else None
    except (ValueError, TypeError):
        return None
