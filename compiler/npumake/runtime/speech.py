"""What the two kinds of speech package share: from an audio file to text, a window at a time."""

import os
from collections.abc import Callable
from pathlib import Path

from npumake.config.preprocessing import AudioStep, steps_of_kind
from npumake.data.clips import Listener
from npumake.errors import ConfigError
from npumake.numerics import Array
from npumake.package.contents import Package

Clip = str | os.PathLike[str]


class Transcriber:
    def __init__(self, package: Package, write: Callable[[dict[str, Array], float], str]) -> None:
        """`write` gives the text of one window, from its inputs and the share of it that the clip fills."""
        if not package.transcribes:
            raise ConfigError("the package does not turn speech into text\n  compile a model like Whisper or wav2vec2")
        (step,) = steps_of_kind(AudioStep, package.preprocessing)
        self._listener, self._name, self._write = Listener(step), package.inputs[0].name, write

    def __call__(self, clip: Clip) -> str:
        texts = (self._write({self._name: each.features}, each.share) for each in self._listener.excerpts(Path(clip)))
        return " ".join(filter(None, map(str.strip, texts)))
