"""Has a speech package write down each clip."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from npumake.config.cores import all_cores
from npumake.data.find import is_clip
from npumake.data.samples import Sample, naming
from npumake.errors import ConfigError, listing
from npumake.evaluate.predict.trial import free_stem
from npumake.files import write_bytes
from npumake.package.contents import Package
from npumake.runtime.language import LanguageModel
from npumake.runtime.model import LoadedModel

HEARD = ".heard.txt"
"""Not plain .txt, which is the name of a clip's transcript."""


def transcribe(package: Package, clips: Sequence[Path], folder: Path | None) -> Iterator[tuple[Path, str]]:
    """Yield each clip with its text, which is also saved if there is a `folder`."""
    if others := [str(each) for each in clips if not is_clip(each)]:
        raise ConfigError(f"{listing(others, most=3)}: is not a clip\n  give only WAV, FLAC, Ogg or MP3 files")
    model, taken = LanguageModel(package, all_cores()) if package.language else LoadedModel(package), set[str]()
    for clip in clips:
        with naming(clip):
            text = model.transcribe(clip)
        if folder:
            write_bytes(folder / (free_stem(Sample(clip), taken) + HEARD), f"{text}\n".encode())
        yield clip, text
