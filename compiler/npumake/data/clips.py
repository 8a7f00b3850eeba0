"""Audio files as a speech model's inputs, through the model's own feature extractor."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npumake.config.preprocessing import AudioStep
from npumake.errors import ConfigError, NpumakeError
from npumake.files import refuse_lfs_pointer
from npumake.numerics import Array

MOST_SECONDS = 4 * 3600
LEEWAY = 0.1
"""A cut may move to a pause by this share of a window, either way."""
PAUSE_SECONDS = 0.1


class Excerpt(NamedTuple):
    """One window of a clip."""

    features: Array
    share: float
    """How much of the window, from its start, the clip fills."""


class Listener:
    """Reads clips of any rate and count of channels, and cuts them into windows. Any thread may use it."""

    def __init__(self, step: AudioStep) -> None:
        self._step, self._rate = step, int(step.extractor["sampling_rate"])

    def count(self, file: Path) -> int:
        """How many windows the clip gives."""
        with _opened(file) as sound:
            return self._windows(math.ceil(sound.frames * self._rate / sound.samplerate))

    def excerpts(self, file: Path) -> Iterator[Excerpt]:
        waveform, size = self._waveform(file), self._step.samples
        for start, stop in pairwise([0, *self._cuts(waveform), len(waveform)]):
            # A model that normalizes over time hears a clip differently if silence follows, but not if it repeats.
            window = np.resize(waveform[start:stop], size) if self._step.repeats else waveform[start:stop]
            features = self._extractor(window, sampling_rate=self._rate, return_tensors="np")
            yield Excerpt(np.asarray(features[self._extractor.model_input_names[0]], np.float32), (stop - start) / size)

    def _waveform(self, file: Path) -> Array:
        from scipy.signal import resample_poly

        with _opened(file) as sound:
            mono, rate = sound.read(dtype="float32", always_2d=True).mean(1), sound.samplerate
        if not (len(mono) and np.isfinite(mono).all()):
            raise NpumakeError(f"{file}: is truncated, or holds values that are not finite\n  replace or remove it")
        return np.asarray(resample_poly(mono, self._rate, rate), np.float32)

    def _windows(self, samples: int) -> int:
        return 1 if samples <= self._step.samples else math.ceil(samples / ((1 - 2 * LEEWAY) * self._step.samples))

    def _cuts(self, waveform: Array) -> Iterator[int]:
        """The quietest moment near each boundary between equal parts."""
        count, reach = self._windows(len(waveform)), max(int(LEEWAY * self._step.samples), 1)
        pause = np.ones(max(min(int(PAUSE_SECONDS * self._rate), reach), 1))
        for start in (number * len(waveform) // count - reach for number in range(1, count)):
            energy = np.convolve(np.square(waveform[start : start + 2 * reach]), pause, "valid")
            yield start + int(energy.argmin()) + len(pause) // 2

    @cached_property
    def _extractor(self) -> Any:
        """A package names the class, and holds no code. So it must be one of Transformers' own extractors."""
        transformers, name = audio_library("transformers"), self._step.extractor.get("feature_extractor_type")
        kind: Any = getattr(transformers, str(name), None)
        if not (isinstance(kind, type) and transformers.SequenceFeatureExtractor in kind.__mro__):
            raise NpumakeError(
                f'Transformers {transformers.__version__} has no feature extractor "{name}"\n'
                "  upgrade it:  pip install --upgrade transformers"
            )
        return kind(**self._step.extractor)


def audio_library(name: str) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise ConfigError(f"speech needs the {name} library\n  install it:  pip install 'npumake[audio]'") from error


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    soundfile = audio_library("soundfile")
    if not file.is_file():
        raise NpumakeError(f"{file}: does not exist\n  check the path")
    refuse_lfs_pointer(file)
    try:
        with soundfile.SoundFile(file) as sound:
            if not 0 < sound.frames <= MOST_SECONDS * sound.samplerate:
                what = f"is over {MOST_SECONDS // 3600} hours long" if sound.frames else "holds no sound"
                raise NpumakeError(f"{file}: {what}\n  replace or remove it")
            yield sound
    except soundfile.LibsndfileError as error:
        raise NpumakeError(
            f"{file}: cannot be read as audio: {error.error_string}\n  save it again as WAV or FLAC"
        ) from error
