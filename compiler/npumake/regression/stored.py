"""What baselines and runs have in common as files: JSON that names its format and version."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from npumake.errors import ConfigError, NpumakeError
from npumake.files import read_bytes, write_json
from npumake.report.regression.records import Place

MAX_BYTES = 256 << 20
T = TypeVar("T")


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    remedy: str
    """For a file that cannot be used."""

    def write(self, path: Path, document: Mapping[str, Any]) -> None:
        write_json(path, {"format": f"npumake {self.name}", "version": self.version, **document})

    @contextmanager
    def reading(self, path: Path) -> Iterator[dict[str, Any]]:
        """Whatever the block finds missing or of a wrong type is reported as damage to the file."""
        document = self._parsed(path)
        if not isinstance(document, dict) or document.get("format") != f"npumake {self.name}":
            raise self._wrong(path, f"is not a {self.name}")
        try:
            if (version := typed(document["version"], int)) > self.version:
                raise ConfigError(
                    f"{path}: is a {self.name} of version {version}, and this npumake reads up to {self.version}\n"
                    "  upgrade npumake:  pip install --upgrade npumake"
                )
            yield document
        except KeyError as error:
            raise self._wrong(path, f"is damaged: it lacks {error}") from error
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            raise self._wrong(path, f"is damaged: {error}") from error

    def _parsed(self, path: Path) -> Any:
        if not path.is_file():
            raise self._wrong(path, "is not a file" if path.exists() else "does not exist")
        if path.stat().st_size > MAX_BYTES:
            raise self._wrong(path, f"is over the limit of {MAX_BYTES >> 20} MiB for a {self.name}")
        try:
            return json.loads(read_bytes(path))
        except NpumakeError as error:
            raise ConfigError(str(error)) from error
        except json.JSONDecodeError as error:
            conflict = "\n<<<<<<< " in error.doc
            what = "holds an unresolved merge conflict" if conflict else f"is not valid JSON: {error.msg}"
            raise self._wrong(f"{path}:{error.lineno}", what) from error
        except (ValueError, RecursionError) as error:
            raise self._wrong(path, f"is not a {self.name}") from error

    def _wrong(self, where: Path | str, what: str) -> ConfigError:
        return ConfigError(f"{where}: {what}\n  {self.remedy}")


def typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{json.dumps(value):.40} is not of the type {kind.__name__}")
    return value


def texts(value: object) -> list[str]:
    return [typed(each, str) for each in typed(value, list)]


def numbers(value: object) -> dict[str, float]:
    for name, number in (found := typed(value, dict)).items():
        if not (isinstance(number, int | float) and math.isfinite(number)):
            raise ValueError(f"{name} is {json.dumps(number):.40}, which is not a number")
    return found


def figure_values(package: Mapping[str, Any], version: int) -> dict[str, float]:
    """A package's values by figure. In version 1, `latency` was the NPU's part alone."""
    values = numbers(package["values"])
    return {"npu_latency" if (key, version) == ("latency", 1) else key: value for key, value in values.items()}


def time_of(document: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(document["time"]).astimezone()


def place_of(package: Mapping[str, Any]) -> Place:
    return typed(package["model"], str), None if package["target"] is None else typed(package["target"], str)
