"""The vendor's forms of calibration data, as samples that npumake reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from npumake import api
from npumake.config.data import Data
from npumake.config.preprocessing import NormalizeStep, steps_of_kind
from npumake.config.settings import Settings
from npumake.data.find import ARRAY_SUFFIXES, PHOTO_SUFFIXES, find_files, listed_files, read_listing
from npumake.errors import NpumakeError, warn
from npumake.files import write_bytes
from npumake.graph.language import DECODER_TOKENS, POSITIONS, Decoder
from npumake.toolchains.mobilint.option_values import OptionValues, as_list, value_of

if TYPE_CHECKING:
    from npumake.graph.model import Graph

RANDOM_SAMPLES = 8
_SAMPLE_LINE = re.compile(rf"(?im)({'|'.join(map(re.escape, ARRAY_SUFFIXES + PHOTO_SUFFIXES))})\W{{0,8}}$")


@contextmanager
def calibration_samples(given: OptionValues, settings: Settings) -> Iterator[Callable[[Graph], Data | None]]:
    """Check the calibration data now. Random samples and JSON lists are made later, once the model is known."""
    from npumake.qb.input_lists import gather_inputs, is_input_list

    paths, random = as_list(value_of(given, "calibDataPaths")), value_of(given, "useRandomCalib")
    with TemporaryDirectory(prefix="npumake-") as scratch:
        if not paths:
            yield lambda graph: _random(graph, settings, Path(scratch)) if random else None
            return
        if random:
            warn(f"{given['useRandomCalib'].where}: not used, since calibration data are given")
        try:
            sources = [each for path in map(Path, paths) for each in _sources(path)]
            if plain := [each for each in sources if not is_input_list(each)]:
                api.calibration_data(plain, settings)
        except NpumakeError as error:
            raise type(error)(f"{given['calibDataPaths'].where}: {error}") from error
        yield lambda graph: Data(
            tuple(
                gather_inputs(each, Path(scratch, str(n)), _sampled_inputs(graph)) if is_input_list(each) else each
                for n, each in enumerate(sources)
            )
        )


def longest_sample(given: OptionValues) -> int:
    """How many tokens the longest of the calibration samples has, if they are embeddings, and otherwise 0."""
    from npumake.data.embedded import most_tokens
    from npumake.qb.input_lists import is_input_list

    paths = map(Path, as_list(value_of(given, "calibDataPaths")))
    return most_tokens(find_files([each for path in paths for each in _sources(path) if not is_input_list(each)]))


def _sources(path: Path) -> list[Path]:
    """A text file may also hold sentences, for a model's own tokenizer."""
    is_list = path.is_file() and path.suffix.lower() == ".txt" and _SAMPLE_LINE.search(read_listing(path))
    return listed_files(path, also_in=Path()) if is_list else [path]


def _sampled_inputs(graph: Graph) -> dict[str, list[int]]:
    """The shapes of the inputs that samples must give. -1 stands for any count of tokens."""
    from npumake.graph.any_length import AnyLength

    shapes = {each.name: list(each.shape) for each in graph.inputs}
    if decoder := Decoder.of(graph.metadata):
        if not decoder.embeddings:
            return {name: shape for name, shape in shapes.items() if name not in (POSITIONS, DECODER_TOKENS)}
        del shapes[POSITIONS]
        shapes[decoder.embeddings][0] = -1
    if lengths := AnyLength.of(graph.metadata):
        del shapes[lengths.mask]
        for name, axis in lengths.inputs.items():
            shapes[name][axis] = -1
    return shapes


def _random(graph: Graph, settings: Settings, folder: Path) -> Data:
    """Write random samples: pixels where the model takes photos, and 1 for integers, which may be indices or masks."""
    import numpy as np

    from npumake.data.array_files import save_arrays
    from npumake.data.samples import Reader
    from npumake.graph.bundled_preprocessing import with_bundled_preprocessing

    warn("the calibration samples are random, so the package's results will be poor\n  give calib_data_path to use it")
    settings, random = with_bundled_preprocessing(settings, graph.metadata), np.random.default_rng(0)
    if (decoder := Decoder.of(graph.metadata)) and not decoder.embeddings:
        tokenizer = decoder.text.load_tokenizer()
        tokens = random.integers(tokenizer.get_vocab_size(), size=RANDOM_SAMPLES * graph.inputs[0].size)
        write_bytes(folder / "random text.txt", tokenizer.decode(tokens.tolist()).replace("\0", "").encode())
        return Data((folder,))
    pixels = {*Reader(graph, settings).pixels, *(tensor.name for tensor in graph.inputs if tensor.dtype == np.uint8)}
    if steps_of_kind(NormalizeStep, settings.preprocessing) and len(graph.inputs) == 1:
        pixels.add(graph.inputs[0].name)
    for number in range(RANDOM_SAMPLES):
        arrays = {
            t.name: random.integers(0, 256, t.shape, np.uint8)
            if t.name in pixels
            else np.asarray(random.normal(size=t.shape) if t.is_float else np.ones(t.shape), t.dtype)
            for t in graph.inputs
        }
        save_arrays(arrays, folder / f"random sample {number}.npz")
    return Data((folder,))
