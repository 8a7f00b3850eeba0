"""Refuses photos, sentences and clips for a model whose own processor npumake has no steps for."""

from collections.abc import Mapping, Sequence

from npumake.config.data import Data
from npumake.config.preprocessing import PreprocessingStep
from npumake.data.find import find_files, is_clip, is_photo, is_text
from npumake.errors import ConfigError
from npumake.graph.bundled_preprocessing import BundledPreprocessing


def refuse_unmatched(data: Data, steps: Sequence[PreprocessingStep], metadata: Mapping[str, str]) -> None:
    """Refuse photos, sentences and clips if no step matches the model's processor and none is declared."""
    if steps or not (problem := BundledPreprocessing.from_metadata(metadata).unmatched):
        return
    if raw := [
        file for file in find_files(data.sources, text=None) if is_photo(file) or is_text(file) or is_clip(file)
    ]:
        raise ConfigError(f"{raw[0]}: {problem}")
