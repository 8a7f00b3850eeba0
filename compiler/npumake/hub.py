"""Files on the Hugging Face hub, named as hf://[datasets/]owner/repo[@revision][/file]."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from npumake.errors import ConfigError, NpumakeError

PREFIX = "hf://"
USUAL_MODELS = ("onnx/model.onnx", "model.onnx")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SPECIAL_REVISION = r"refs/(?:pr/\d+|convert/[\w.-]+)"
"""The hub lets these be written with plain slashes. A slash in any other revision is written as %2F."""
_REFERENCE = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?+(?P<repository>[\w.-]+/[\w.-]+)"
    rf"(?:@(?P<revision>{_SPECIAL_REVISION}|[^/]+))?(?:/(?P<file>.*))?"
)


class NotInRepositoryError(NpumakeError):
    """The repository is known to lack a file. No other failure allows taking another file in its place."""

    def __init__(self, message: str, unconfirmed: Iterable[tuple["HubFile", NpumakeError]] = ()) -> None:
        super().__init__(message)
        self.unconfirmed = dict(unconfirmed)
        """The files that only the cache says are absent, each with the failure that kept the hub from saying."""


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str | None
    file: str | None
    kind: str = "model"
    """The type of the repository: "model", "dataset" or "space"."""

    @classmethod
    def parse(cls, reference: str) -> "HubFile":
        if not (match := _REFERENCE.fullmatch(reference)):
            raise ConfigError(
                f'"{reference}" is not a hub reference\n'
                "  write hf://owner/repo[@revision][/file], with datasets/ or spaces/ before the owner for those"
            )
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, match["file"] or None, match["kind"] or "model")

    def __str__(self) -> str:
        kind, revision = "" if self.kind == "model" else f"{self.kind}s/", self.revision or ""
        if not re.fullmatch(_SPECIAL_REVISION, revision):
            revision = quote(revision, safe="")
        return f"{PREFIX}{kind}{self.repository}{revision and '@'}{revision}{f'/{self.file}' if self.file else ''}"

    @property
    def origin(self) -> str:
        return str(replace(self, file=None))

    def beside(self, name: str) -> "HubFile":
        """The file at the path `name` from this file's folder."""
        return replace(self, file=str(PurePosixPath(self.file or "").parent / name))

    def fetch(self) -> tuple["HubFile", Path]:
        """Download the file into the hub's cache, and return the reference with its file filled in, and the path."""
        from huggingface_hub import errors, hf_hub_download  # Slow to import, and most builds need no hub.

        if not self.file:
            return self._fetch_usual_model()
        absent = f"{self.origin}: has no file {self.file}\n  check the file's name and the revision"
        if _COMMIT.fullmatch(self.revision or "") and self.is_cached_as_absent():
            raise NotInRepositoryError(absent)  # A commit never changes, so the hub need not be asked again.
        try:
            return self, Path(hf_hub_download(self.repository, self.file, repo_type=self.kind, revision=self.revision))
        except errors.RemoteEntryNotFoundError as error:
            raise NotInRepositoryError(absent) from error
        except errors.LocalEntryNotFoundError as error:  # The hub gave no file, and the cache has none.
            cause = error.__cause__ or error
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
                raise NotInRepositoryError(absent) from error  # A mirror's 404 lacks the hub's own error code.
            if self.is_cached_as_absent():
                raise NotInRepositoryError(absent, [(self, self._not_fetched(cause))]) from error
            raise self._not_fetched(cause) from error
        except Exception as error:  # The hub's client and its HTTP library share no narrower base.
            raise self._not_fetched(error) from error

    def _fetch_usual_model(self) -> tuple["HubFile", Path]:
        found, path = fetch_first([replace(self, file=name) for name in USUAL_MODELS])
        pinned = replace(found, revision=commit_of(path))
        if found.file != USUAL_MODELS[0] and not replace(pinned, file=USUAL_MODELS[0]).is_cached_as_absent():
            with suppress(NpumakeError):  # A mirror's 404 leaves no record, so offline builds need the list of files.
                pinned.repository_files()
        return found, path

    def is_cached_as_absent(self) -> bool:
        """Whether the hub's cache records that the file does not exist, in the revision's last known commit."""
        from huggingface_hub import try_to_load_from_cache

        if (listed := self._cached_files()) is not None:
            return self.file not in listed
        with suppress(ValueError):  # Fetching it says what is wrong with its name.
            path = try_to_load_from_cache(self.repository, self.file or "", revision=self.revision, repo_type=self.kind)
            return not isinstance(path, str | None)
        return False

    def repository_files(self) -> list[str] | None:
        """Lists the commit that this reference names. Gives None if HF_HUB_OFFLINE is set and no list is cached."""
        from huggingface_hub import constants, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        if (listed := self._cached_files()) is not None or constants.is_offline_mode():
            return listed
        try:
            with disable_progress_bars():
                # This caches the list. When the hub is down it gives a partial folder, and raises nothing.
                snapshot_download(
                    self.repository, repo_type=self.kind, revision=self.revision, allow_patterns=self.file
                )
        except Exception as error:  # The hub's client and its HTTP library share no narrower base.
            raise self._not_fetched(error) from error
        if (listed := self._cached_files()) is None:
            raise NpumakeError(
                f"{self.origin}: cannot be fetched: the hub did not list its files\n"
                "  try again, or set HF_HUB_OFFLINE=1 if the cache holds all of the model"
            )
        return listed

    def _cached_files(self) -> list[str] | None:
        from huggingface_hub import errors, get_cached_repo_tree

        with suppress(errors.CachedRepoTreeNotFoundError, ValueError):
            files = get_cached_repo_tree(self.repository, repo_type=self.kind, revision=self.revision)
            return [each.path for each in files]
        return None

    def _not_fetched(self, error: BaseException) -> NpumakeError:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        return NpumakeError(
            f"{self.origin}: cannot be fetched: {self.file}: {cause}\n"
            "  check the name, the network and your access to it"
        )


Fetch = Callable[[HubFile], tuple[HubFile, Path]]


def fetch_first(candidates: Sequence[HubFile], fetch: Fetch = HubFile.fetch) -> tuple[HubFile, Path]:
    """Fetches the first of a model's possible files that its repository has. Any other failure ends the search."""
    unconfirmed: dict[HubFile, NpumakeError] = {}
    for candidate in candidates:
        try:
            fetched = fetch(candidate)
        except NotInRepositoryError as error:
            unconfirmed |= error.unconfirmed
            continue
        for skipped, failure in unconfirmed.items():
            if not skipped.is_cached_as_absent():  # This fetch found a newer commit, which may have that file.
                raise failure
        return fetched
    names = " or ".join(name for each in candidates for name in ([each.file] if each.file else USUAL_MODELS))
    raise NotInRepositoryError(
        f"{candidates[0].origin}: has no file {names}\n"
        "  name a model's file in it, or convert its weights with  model: {script: ..., inputs: [hf://...]}",
        unconfirmed.items(),
    )


def commit_of(fetched: Path) -> str:
    """Return the commit of a file in the hub's cache, which keeps each commit's files in a folder of its name."""
    return next(folder.name for folder in reversed(fetched.parents) if _COMMIT.fullmatch(folder.name))
