"""The preprocessing that comes with a model. The imported graph carries it, so later stages need no framework."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from npumake.config.preprocessing import PreprocessingStep, steps_from_data, steps_to_data
from npumake.config.settings import Settings
from npumake.files import canonical_json

KEY = "npumake.preprocessing"


@dataclass(frozen=True)
class BundledPreprocessing:
    steps: list[PreprocessingStep]
    tokenizer: str | None = None
    """The text of a tokenizer.json."""
    unmatched: str | None = None
    """Where no steps do what the model's own processor does: the error for photos or sentences that meet none."""
    refuses_long_texts: bool = False
    """Whether cutting a text is an error: the user set no length, and the model allows more than the default."""

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(asdict(self) | {"steps": steps_to_data(self.steps)}).decode()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "BundledPreprocessing":
        fields = json.loads(metadata.get(KEY, "{}"))
        return cls(**fields | {"steps": steps_from_data(fields.get("steps", ()))})


def with_bundled_preprocessing(settings: Settings, metadata: Mapping[str, str]) -> Settings:
    """Return the settings with the model's own steps, unless the user has declared some."""
    return (
        settings
        if settings.preprocessing
        else settings.replaced(preprocessing=BundledPreprocessing.from_metadata(metadata).steps)
    )
