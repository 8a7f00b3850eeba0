"""The preprocessing that comes with a model. The imported graph carries it, so later stages need no framework."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from npumake.config.settings import Settings, Step
from npumake.files import canonical_json

KEY = "npumake.preprocessing"


@dataclass(frozen=True)
class BundledPreprocessing:
    steps: list[Step]
    tokenizer: str | None = None
    """The text of a tokenizer.json."""
    unmatched: str | None = None
    """Where no steps do what the model's own processor does: the error for photos or sentences that meet none."""
    refuses_long_texts: bool = False
    """Whether cutting a text is an error: the user set no length, and the model allows more than the default."""

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(asdict(self)).decode()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "BundledPreprocessing":
        return cls(**json.loads(metadata[KEY])) if KEY in metadata else cls([])


def with_bundled_preprocessing(settings: Settings, metadata: Mapping[str, str]) -> Settings:
    """The user's steps, if they gave any."""
    return (
        settings
        if settings.preprocessing
        else settings.replaced(preprocessing=BundledPreprocessing.from_metadata(metadata).steps)
    )
