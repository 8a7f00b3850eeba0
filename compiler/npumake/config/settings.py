"""Compile settings: a manifest's `compile` section, a `--compile-config` file and a preset share these keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumake.config.document import Document, Location, merged, read_document
from npumake.config.named import find
from npumake.config.schema import validate

Step = Mapping[str, Any]
"""One preprocessing step, keyed by `op`."""


@dataclass(frozen=True)
class InputSetting:
    """What the user fixes about one input of the source model."""

    shape: list[int] | None = None
    value: Any = None


@dataclass(frozen=True)
class Quantization:
    range: str = "mse"
    percentile: float = 99.99
    channel_scales: bool = True
    profile: str = "npumake"
    effort: str = "default"
    weight_bits: int = 8
    mixed_precision: bool = True
    overrides: list[Mapping[str, Any]] = field(default_factory=list)
    budget: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_symmetric(self) -> bool:
        """The symmetric profiles have one scale for each activation, and no zero point."""
        return self.profile != "npumake"

    @property
    def needs_tuning(self) -> bool:
        """Whether the samples are needed again, after the statistics."""
        return self.effort == "high" or bool(self.budget)


@dataclass(frozen=True)
class Body:
    """Limits on what goes to the NPU."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    float_decode: bool = True


@dataclass(frozen=True)
class Settings:
    cpu_offload: bool = True
    scheme: str = "single"
    body: Body = field(default_factory=Body)
    preprocessing: list[Step] = field(default_factory=list)
    sample_layout: str = "auto"
    quantization: Quantization = field(default_factory=Quantization)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Settings":
        sections = {
            "body": Body(**data.get("body", {})),
            "quantization": Quantization(**data.get("quantization", {})),
        }
        return cls(**{**data, **sections})


def read_settings(file: Path) -> dict[str, Any]:
    """Only the keys that the file sets."""
    document = read_document(file)
    validate(document, "compile")
    return dict(document.data)


def given_settings(preset: str | None, config: Path | Mapping[str, Any] | None) -> dict[str, Any]:
    """The keys that a preset and a config set, the config winning."""
    base = read_settings(find("preset", preset)) if preset else {}
    if isinstance(config, Path):
        return dict(merged(base, read_settings(config)))
    given = dict(config or {})
    validate(Document(given, {(): Location(Path("<compile_config>"), 1)}), "compile")
    return dict(merged(base, given))
