"""Files on the Hugging Face hub, named as hf://owner/repo[@revision][/file]."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from npumake.errors import ConfigError, NpumakeError

PREFIX = "hf://"
USUAL_MODELS = ("onnx/model.onnx", "model.onnx")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REFERENCE = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str | None
    file: str | None

    @classmethod
    def parse(cls, reference: str) -> "HubFile":
        if not (match := _REFERENCE.fullmatch(reference)):
            raise ConfigError(f'"{reference}" is not a hub reference\n  write hf://owner/repo[@revision][/file]')
        return cls(match[1], match[2] and unquote(match[2]), match[3] or None)

    def __str__(self) -> str:
        revision, file = f"@{self.revision}" if self.revision else "", f"/{self.file}" if self.file else ""
        return f"{PREFIX}{self.repository}{revision}{file}"

    @property
    def origin(self) -> str:
        return str(replace(self, file=None))

    def fetch(self) -> tuple["HubFile", Path]:
        """Downloads into the hub's own cache. Also gives the reference with its file filled in."""
        from huggingface_hub import errors, hf_hub_download  # Slow to import, and most builds need no hub.

        unreachable = None
        for name in [self.file] if self.file else USUAL_MODELS:
            try:
                return replace(self, file=name), Path(hf_hub_download(self.repository, name, revision=self.revision))
            except errors.RemoteEntryNotFoundError:
                continue
            except errors.LocalEntryNotFoundError as error:  # The hub is down, but the next name may be in the cache.
                unreachable = error
            except Exception as error:  # The hub's client and its HTTP library share no narrower base.
                raise self._not_fetched(error) from error
        if unreachable:
            raise self._not_fetched(unreachable.__cause__ or unreachable) from unreachable
        raise NpumakeError(
            f"{self}: has no file {self.file or ' or '.join(USUAL_MODELS)}\n"
            "  name an ONNX file in it, or convert its weights with  model: {script: ..., inputs: [hf://...]}"
        )

    def fetch_beside(self, names: Sequence[str]) -> None:
        for name in names:
            replace(self, file=str(PurePosixPath(self.file or "").parent / name)).fetch()

    def _not_fetched(self, error: BaseException) -> NpumakeError:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        return NpumakeError(f"{self}: cannot be fetched: {cause}\n  check the name, the network and your access to it")


def commit_of(fetched: Path) -> str:
    """The hub's cache keeps each commit's files in a folder of its name."""
    return next(folder.name for folder in reversed(fetched.parents) if _COMMIT.fullmatch(folder.name))
