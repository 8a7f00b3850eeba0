"""The remote cache: the store's entries as `v1/<stage>/<key>.zip`, in a shared folder or a bucket.

It only ever saves time. Whatever goes wrong with it is a warning, and the build goes on without it.
"""

import logging
import secrets
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npumake.errors import ConfigError, listing, warn
from npumake.fleet.keys.ingredients import Ingredients, read_ingredients
from npumake.fleet.store.credentials import safe_cause, without_credentials
from npumake.fleet.store.entries import INGREDIENTS, Store, files_in, is_plain_name, unseal, whole

TRANSFERS_AT_ONCE = 8
_S3 = {"config_kwargs": {"connect_timeout": 5, "read_timeout": 20, "retries": {"total_max_attempts": 2}}}
_SSH = {"timeout": 10}
_OPTIONS: dict[str, dict[str, Any]] = {"s3": _S3, "s3a": _S3, "sftp": _SSH, "ssh": _SSH, "ftp": {"timeout": 20}}
_ONE_CONNECTION = {"ftp", "sftp", "ssh"}
"""These carry one transfer at a time, and have real folders."""

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Else it prints a traceback beside our warning.

Name = tuple[str, str]
"""A stage and a key."""


class Remote:
    def __init__(self, url: str, read_only: bool) -> None:
        import fsspec  # Slow to import, and most builds have no remote cache.

        self._url, self._read_only, self._down = url, read_only, False
        self._held: set[Name] | None = None
        protocol = fsspec.utils.get_protocol(url)
        self._is_folder = protocol in ("file", "local")
        self._has_one_connection = bool(_ONE_CONNECTION.intersection(map(fsspec.utils.get_protocol, url.split("::"))))
        if protocol in ("s3", "s3a") and not find_spec("s3fs"):
            raise ConfigError(
                f"{without_credentials(url)}: a cache on S3 needs s3fs\n  run:  pip install 'npumake[s3]'"
            )
        try:
            self._files, self._root = fsspec.url_to_fs(url, **_OPTIONS.get(protocol, {}))
            self._files.retries = 1  # s3fs would repeat botocore's attempts five times over.
        except (ImportError, ValueError, TypeError) as error:
            raise ConfigError(
                f"{without_credentials(url)}: cannot be a remote cache: {safe_cause(error, url)}\n"
                "  give a folder, s3://BUCKET/PREFIX, or another address that fsspec opens"
            ) from None  # A traceback would show the cause, and the address in it.
        except Exception as error:  # FTP and SFTP connect at once.
            self._give_up(error)

    def held(self) -> set[Name]:
        """The stage and key of every remote entry, from one listing, which is quicker than asking for each."""
        if self._held is None:
            self._held = self._guarded(self._list) or set()
        return self._held

    def keys(self, stage: str) -> list[str]:
        return [key for held, key in self.held() if held == stage]

    def ingredients(self, stage: str, key: str) -> Ingredients | None:
        """Reads that one member of the entry's archive."""

        def read() -> Ingredients | None:
            try:
                with self._files.open(self._path((stage, key))) as stream, zipfile.ZipFile(stream) as archive:
                    is_plain = archive.getinfo(INGREDIENTS).compress_type == zipfile.ZIP_STORED
                    written = unseal(archive.read(INGREDIENTS), key) if is_plain else None
                    return None if written is None else read_ingredients(written)
            except (FileNotFoundError, zipfile.BadZipFile, KeyError):
                return None

        found: Ingredients | None = self._guarded(read)
        return found

    def fetch(self, wanted: Iterable[Name], store: Store) -> set[str]:
        """Gives the keys that arrived whole."""
        names = sorted(self.held().intersection(wanted))
        arrived = dict(zip(names, self._each(names, lambda name: self._fetch(name, store)), strict=True))
        if damaged := [name for name, is_whole in arrived.items() if is_whole is False]:
            self.held().difference_update(damaged)
            fate = "built again" if self._read_only else "built again and replaced"
            warn(f"the remote cache has damaged entries, which are {fate}: {listing(map(_entry, damaged), most=2)}")
        return {key for (_, key), is_whole in arrived.items() if is_whole}

    def offer(self, made: Iterable[Name], store: Store) -> None:
        if not self._read_only:
            self._each(sorted(set(made) - self.held()), lambda name: self._upload(name, store))

    def _path(self, name: Name) -> str:
        return f"{self._root}/{_entry(name)}"

    def _list(self) -> set[Name]:
        # A share that is not mounted must not be made anew on the local disk.
        if (
            self._is_folder
            and not (needed := Path(self._root) if self._read_only else Path(self._root).parent).is_dir()
        ):
            raise FileNotFoundError(f"{needed} is not a folder")
        files = map(Path, self._files.find(f"{self._root}/v1"))
        return {(file.parent.name, file.stem) for file in files if file.suffix == ".zip"}

    def _fetch(self, name: Name, store: Store) -> bool | None:
        """Download one entry into the store. Return None if it has gone since the listing."""
        with store.lock(*name), store.aside(*name) as folder:
            try:
                self._files.get_file(self._path(name), str(packed := folder / ".zip"))
            except FileNotFoundError:
                return None
            if not (_unpack(packed, folder) and whole(folder, name[1])):
                return False
            if not store.whole(*name):
                store.commit(folder, *name)
        return True

    def _upload(self, name: Name, store: Store) -> None:
        with TemporaryDirectory() as scratch:
            with zipfile.ZipFile(packed := Path(scratch, "entry.zip"), "w", strict_timestamps=False) as archive:
                for member, file in files_in(store.entry(*name)).items():
                    archive.write(file, member)
            if self._has_one_connection:
                self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
            if not self._is_folder:  # An object appears once it is complete, and a cut file fails its check.
                return self._files.put_file(str(packed), self._path(name))  # type: ignore[no-any-return]
            partial = Path(f"{self._path(name)}.{secrets.token_hex(6)}.partial")
            try:
                partial.parent.mkdir(parents=True, exist_ok=True)
                self._files.put_file(str(packed), str(partial))
                partial.replace(self._path(name))
            finally:
                partial.unlink(missing_ok=True)

    def _each(self, names: list[Name], transfer: Callable[[Name], Any]) -> list[Any]:
        """The first goes alone, so that a cache that is down is asked once."""
        with ThreadPoolExecutor(1 if self._has_one_connection else TRANSFERS_AT_ONCE) as pool:
            first = [self._guarded(transfer, name) for name in names[:1]]
            return [*first, *pool.map(lambda name: self._guarded(transfer, name), names[1:])]

    def _guarded(self, action: Callable[..., Any], *arguments: object) -> Any:
        try:
            return None if self._down else action(*arguments)
        except Exception as error:  # The file systems and their HTTP libraries share no narrower base.
            self._give_up(error)
            return None

    def _give_up(self, error: Exception) -> None:
        was_down, self._down = self._down, True
        if not was_down:
            warn(
                f"the remote cache {without_credentials(self._url)} cannot be used, so the build goes on without it: "
                + safe_cause(error, self._url)
            )


def _entry(name: Name) -> str:
    return f"v1/{name[0]}/{name[1]}.zip"


def _unpack(packed: Path, folder: Path) -> bool:
    """Takes only what `_upload` writes: plain names, and no compression, so nothing outgrows its download."""
    try:
        with zipfile.ZipFile(packed) as archive:
            members = archive.infolist()
            plain = all(m.compress_type == zipfile.ZIP_STORED and is_plain_name(m.filename) for m in members)
            if plain := plain and sum(member.file_size for member in members) <= packed.stat().st_size:
                archive.extractall(folder)
            return plain
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, RuntimeError, OSError):
        return False
    finally:
        packed.unlink()
