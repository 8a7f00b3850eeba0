"""Which of a store's entries are in use: leased by a running build, or recorded as used by a project's build folder."""

import json
import os
import secrets
import socket
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from npumake.errors import NpumakeError
from npumake.files import canonical_json, locked, write_bytes
from npumake.fleet.results.state import BUILD
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Store, project_id

_USES = "claims"
"""The store's folder with a record for each build folder."""
USE_DAYS = 30
"""Whether another machine's build folder still exists cannot be seen, so its record lasts this long after a build."""


@contextmanager
def leased(store: Store, keys: Iterable[str]) -> Iterator[Path]:
    """Keeps `gc` from these entries, and gives the lease's file. A store that cannot be written needs no lease."""
    file = store.root / "leases" / secrets.token_hex(6)
    with ExitStack() as held:
        with suppress(OSError), locked(store.root / "gc.lock", shared=True):
            held.enter_context(locked(file))
            held.callback(file.unlink, missing_ok=True)
            file.write_text(" ".join(keys))
        yield file


def extend_lease(store: Store, lease: Path, key: str) -> None:
    """Adds a key that only running a step has revealed."""
    with suppress(OSError), locked(store.root / "gc.lock", shared=True):
        if lease.exists():
            with lease.open("a") as file:
                file.write(f" {key}")


def record_use(store: Store, keys: Collection[str]) -> None:
    """Record the entries that this build folder uses, so that gc keeps them. The caller must lease any new key."""
    host = socket.gethostname()
    file = store.root / _USES / f"{project_id()}-{host.encode().hex()[:64]}.json"
    with suppress(OSError, NpumakeError):
        _last_used(store, set(_read(file)["keys"]).difference(keys), time.time())
        write_bytes(file, canonical_json({"host": host, "folder": str(BUILD.absolute()), "keys": sorted(keys)}))


def no_new_leases(store: Store) -> AbstractContextManager[bool]:
    return locked(store.root / "gc.lock")


def keys_in_use(store: Store, tidy: bool) -> set[str]:
    """The keys that gc must keep. The caller must hold `no_new_leases`. `tidy` removes the records that have ended."""
    keys, ended = set[str](), []
    for file in store.root.glob("leases/*"):  # First, since a build records its use before its lease ends.
        with suppress(FileNotFoundError), locked(file, wait=False) as abandoned:
            if abandoned:
                ended.append(file)
            else:
                keys.update(file.read_text().split())
    for file in store.root.glob(f"{_USES}/*.json"):
        made, written = _read(file), file.stat().st_mtime
        lapsed = time.time() - written > USE_DAYS * 86400
        if Path(made["folder"]).is_dir() if made["host"] == socket.gethostname() else not lapsed:
            keys.update(made["keys"])
        elif tidy:
            _last_used(store, made["keys"], written)
            ended.append(file)
    for file in ended if tidy else ():
        file.unlink(missing_ok=True)
    return keys


def _read(file: Path) -> dict[str, Any]:
    try:
        fields = json.loads(file.read_bytes())
        return {"host": str(fields["host"]), "folder": str(fields["folder"]), "keys": list(fields["keys"])}
    except (OSError, ValueError, TypeError, KeyError):
        return {"host": "", "folder": "", "keys": []}


def _last_used(store: Store, keys: Iterable[str], when: float) -> None:
    """Date these entries' folders, from which gc takes their age, no earlier than `when`."""
    for entry in (store.entry(stage, key) for key in keys for stage in STAGES):
        with suppress(OSError):
            if entry.stat().st_mtime < when:
                os.utime(entry, (when, when))
