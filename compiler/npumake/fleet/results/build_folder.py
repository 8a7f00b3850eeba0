"""The build folder's files. Users keep their own there too, so npumake removes or replaces only what it wrote.

A no-op build of a large fleet checks thousands of files, so paths are strings here: Path would take most of its time.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from npumake.errors import ConfigError, warn
from npumake.files import digest_file, locked, replacing
from npumake.fleet.results.state import BUILD, REPORT, State, Written
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Store, StoredFile

_REPORT_START = b'{"version": 1, "exit_status": '
_DRAWINGS = {
    "model.html": (("model.mblt",), b"<title>npumake view</title>"),
    "analysis.png": (("model.mblt", "model.mxq", "eval.json"), b"Software\0npumake"),
}
"""What `view` and `analyze` leave beside a package: the files that each shows, and a mark near its start."""


class BuildFolder:
    """Holds the folder's lock. A file's path is given within its model's folder."""

    def __init__(self, store: Store) -> None:
        self.state = State.read()
        self._is_recovered = self.state.files is None
        if self.state.files is None:
            self.state.files = _recovered(self.state, store)
        self._files = self.state.files

    @classmethod
    @contextmanager
    def opened(cls, store: Store) -> Iterator[Self]:
        with locked(BUILD / ".lock"):
            yield cls(store)

    def digests(self, model: str) -> dict[str, str]:
        """The digests of the files that npumake wrote for this model, by path."""
        return {path: digests[0] for path, (digests, _) in self._files.get(model, {}).items()}

    def is_foreign(self, model: str, path: str, digest: str) -> bool:
        """Whether something that npumake never wrote is in the way of a file with this digest."""
        file = f"{BUILD}/{model}/{path}"
        return path not in self._files.get(model, ()) and os.path.lexists(file) and _digest(file) != digest

    def is_current(self, model: str, path: str, digest: str) -> bool:
        digests, signature = self._files.get(model, {}).get(path, ([""], []))
        return digests[0] == digest and _signature(f"{BUILD}/{model}/{path}") == signature

    def remove(self, model: str, path: str) -> None:
        """Delete a file that npumake wrote, unless the user has changed it since."""
        file = f"{BUILD}/{model}/{path}"
        if _is_unchanged(file, self._files[model].pop(path)):
            os.unlink(file)
        _remove_drawings(file)
        with suppress(OSError):
            for folder in Path(path).parents:
                os.rmdir(BUILD / model / folder)
        if not self._files[model]:
            del self._files[model]

    def copy_in(self, files: Mapping[tuple[str, str], StoredFile]) -> None:
        """Copy stored files into the build folder.

        `files` are by model and path. They are recorded first, so that a killed build leaves none unrecorded.
        """
        stale = {place: file for place, file in files.items() if not self.is_current(*place, file.digest)}
        for (model, path), stored in stale.items():
            digests, signature = self._files.setdefault(model, {}).get(path, ([], []))
            self._files[model][path] = [*dict.fromkeys([*digests, stored.digest])], signature if digests else []
        if stale:
            self.state.write()
        for (model, path), stored in stale.items():
            if _digest(file := f"{BUILD}/{model}/{path}") != stored.digest:
                self._replace(file, stored, self._files[model][path])
            self._files[model][path] = [stored.digest], _signature(file)

    def withdraw_report(self) -> None:
        """Delete report.json, so that a build which is refused, killed or out of space leaves no earlier one's."""
        if not os.path.lexists(REPORT):
            return
        if not _has_mark(str(REPORT), _REPORT_START) and REPORT.stat().st_size:
            raise ConfigError(f"{REPORT}: is not npumake's, and a build would replace it\n  move it elsewhere")
        if self._is_recovered:
            self.state.write()
        REPORT.unlink()

    def _replace(self, file: str, stored: StoredFile, written: Written) -> None:
        if os.path.lexists(file) and not _is_unchanged(file, written):
            os.rename(file, kept := f"{file}.changed-{time.time_ns()}")
            warn(f"{file}: was changed after npumake wrote it, and is written again\n  the changed file is now {kept}")
        _remove_drawings(file)
        with replacing(Path(file)) as copy:
            stored.copy_to(copy)


def _signature(file: str) -> list[int]:
    try:
        status = os.lstat(file)
    except OSError:
        return [-1]
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _digest(file: str) -> str | None:
    return digest_file(file) if os.path.isfile(file) and not os.path.islink(file) else None


def _is_unchanged(file: str, written: Written) -> bool:
    digests, signature = written
    return os.path.lexists(file) and (_signature(file) == signature or _digest(file) in digests)


def _has_mark(file: str, mark: bytes) -> bool:
    try:
        with open(file, "rb") as stream:
            return mark in stream.read(1024)
    except OSError:
        return False


def _remove_drawings(changing: str) -> None:
    folder, name = os.path.split(changing)
    for drawing, (shown, mark) in _DRAWINGS.items():
        if name in shown and _has_mark(f"{folder}/{drawing}", mark):
            os.unlink(f"{folder}/{drawing}")


def _recovered(state: State, store: Store) -> dict[str, dict[str, Written]]:
    """Works out which files are npumake's from the keys of the last results. Version 0.1 wrote links into the store."""
    stages, files = {stage.file: stage.name for stage in STAGES.values()}, dict[str, dict[str, Written]]()
    for model, keys in (state.keys or _reported_keys()).items():
        for path, key in keys.items():
            folder, name = os.path.split(path)
            receipt = store.receipt(stages[name], key)
            for each in receipt.files if receipt else (name, f"{name}.data", "vendor.log"):
                file, own = os.path.join(BUILD, model, folder, each), files.setdefault(model, {})
                if os.path.islink(file) and os.readlink(file).endswith(f"/{key}/{each}"):
                    own[os.path.join(folder, each)] = ["a link"], _signature(file)
                elif receipt and _digest(file) == receipt.files[each]:
                    own[os.path.join(folder, each)] = [receipt.files[each]], _signature(file)
    return files


def _reported_keys() -> dict[str, dict[str, str]]:
    keys: dict[str, dict[str, str]] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        for step in json.loads(REPORT.read_bytes())["steps"]:
            path = os.path.join(step["target"] or "", STAGES[step["stage"]].file)
            keys.setdefault(step["model"], {})[path] = step["key"]
    return keys
