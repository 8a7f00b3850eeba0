"""A sequence of samples, each prepared on demand as the tensors that a model takes."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath

import numpy as np

from npumake.config.data import Data
from npumake.config.preprocessing import AudioStep, NormalizeStep, TokenizeStep, steps_of_kind
from npumake.config.settings import Settings
from npumake.data.array_files import ArrayFile
from npumake.data.arrays import conformed, input_of, pixel_stack, stacked, stacked_steps
from npumake.data.byte_inputs import are_bytes, pixel_inputs
from npumake.data.choice import grouped_order, interleaved, keep_chosen
from npumake.data.clips import Listener
from npumake.data.decoded import DecodedPassages
from npumake.data.embedded import EmbeddedPassage, EmbeddingFiles
from npumake.data.find import are_clips, choose_files, is_clip, is_photo, is_text, tokenizer_source
from npumake.data.geometry import Frame, frame_of
from npumake.data.named_arrays import ArrayNames
from npumake.data.passages import Passage, read_passages
from npumake.data.photos import as_photo, preprocess, read_photo
from npumake.data.sentences import Sentence, read_sentences
from npumake.data.tokens import Tokenizer
from npumake.data.unmatched import refuse_unmatched
from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.feedback import feedback_of
from npumake.graph.language import DECODER_TOKENS, POSITIONS, Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array


@dataclass(frozen=True)
class Sample:
    file: Path
    row: int | None = None
    """Its place in a file that holds several."""
    sentence: Sentence | None = None
    passage: Passage | EmbeddedPassage | None = None
    steps: int = 1
    """How many calls of the model it takes: the steps of a streaming model's sequence, or the windows of a clip."""

    def __str__(self) -> str:
        if self.sentence:
            return f"{self.file}:{self.sentence.line}"
        return str(self.file) if self.row is None else f"{self.file}[{self.row}]"


@dataclass(frozen=True)
class Prepared:
    tensors: dict[str, Array]
    brightness: float | None = None
    """A photo's level, from 0 to 255, that all but a hundredth of its pixels stay under."""
    frame: Frame | None = None
    """None for an array whose place in its photo is not known."""
    clip_share: float = 1.0
    """How much of an audio window, from its start, the clip fills."""


@dataclass(frozen=True)
class Choice:
    """The samples that were chosen from some data."""

    samples: list[Sample]
    """In the order of their files and rows."""
    order: list[int]
    """Positions in `samples`, of which every beginning represents the data."""

    @property
    def held_out(self) -> int:
        """How many of `order`, from its start, are kept for an evaluation that has no samples of its own."""
        return max(len(self.order) // 10, 1) if len(self.order) > 1 else 0

    def at(self, places: Iterable[int]) -> list[Sample]:
        """The samples at these positions, in the order of their files and rows."""
        return [self.samples[place] for place in sorted(places)]


class Reader:
    """Finds a model's samples and prepares them. Safe to call from several threads.

    A photo for a float input is refused unless a normalize step gives its range, or `unscaled_photos` allows it.
    """

    def __init__(self, graph: Graph, settings: Settings, unscaled_photos: bool = False) -> None:
        fed, decoder = {each.input for each in feedback_of(graph)}, Decoder.of(graph.metadata)
        self._embedded = EmbeddingFiles(graph, decoder) if decoder and decoder.embeddings else None
        self._decoded = DecodedPassages(graph, decoder) if decoder and decoder.encoded and not self._embedded else None
        written = (DECODER_TOKENS, POSITIONS) if self._decoded else ()
        self.inputs = [input_of(graph, each) for each in graph.inputs if each.name not in (*fed, *written)]
        self._names, self._streams = ArrayNames(graph, self.inputs), bool(fed)
        self._steps, self._layout = settings.preprocessing, settings.sample_layout
        self.pixels = pixel_inputs(self.inputs, self._steps)
        self._tokenizes, self._metadata = settings.tokenizes, graph.metadata
        self._named = Tokenizer(tokenizer_source(settings.tokenizer), self.inputs) if settings.tokenizer else None
        self._range_is_known = unscaled_photos or bool(steps_of_kind(NormalizeStep, self._steps))
        self._listeners = [Listener(step) for step in steps_of_kind(AudioStep, self._steps)]
        self._lock = threading.Lock()
        self._open: ArrayFile | None = None

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self._named or Tokenizer(BundledPreprocessing.from_metadata(self._metadata), self.inputs)

    @property
    def _listener(self) -> Listener:
        if not self._listeners:
            raise ConfigError(
                "is a clip, but the model comes with no feature extractor\n"
                "  name a Transformers speech model, with no preprocessing of your own, or give .npy or .npz files"
            )
        return self._listeners[0]

    def samples(self, data: Data) -> list[Sample]:
        """Return the samples that `choose` picks, in the order of their files and rows."""
        return self.choose(data).samples

    def choose(self, data: Data) -> Choice:
        """Choose `data.limit` samples, or all. Checks every array's names and shape, and lists all that are wrong."""
        if self._embedded:
            embedded, order = self._embedded.passages(data)
            return Choice([Sample(each.file, passage=each) for each in embedded], order)
        if (decoder := Decoder.of(self._metadata)) and not decoder.encoded:
            if are_clips(data.sources):
                raise ConfigError(f"{data.sources[0]}: holds clips, but the model takes text\n  give only .txt files")
            passages, order = read_passages(data, decoder, self.inputs[0].shape[1])
            return Choice([Sample(data.sources[0], row, passage=each) for row, each in enumerate(passages)], order)
        refuse_unmatched(data, self._steps, self._metadata)
        sources, limit = data.sources, data.limit
        found: list[Sample] = []
        orders: list[tuple[Iterator[int], int]] = []
        problems: list[NpumakeError] = []
        # A model's own tokenizer was not asked for, so arrays of tokens will do as well as sentences.
        chosen = choose_files(sources, limit, text=None if self._tokenizes and not self._named else self._tokenizes)
        for file in chosen.files:
            try:
                with naming(file):
                    rows = self._samples_in(file)
            except NpumakeError as error:
                problems.append(error)
            else:
                orders.append((_row_order(rows, len(found)), len(rows)))
                found += rows
        if problems:
            more = f"\nand {len(problems) - 5} more files" if len(problems) > 5 else ""
            raise type(problems[0])("\n".join(map(str, problems[:5])) + more)
        if limit is not None and len(found) < limit:
            warn(f"{sources[0]}: {limit} samples were asked for, but there are only {len(found)}")
        return Choice(*keep_chosen(found, islice(interleaved(orders[place] for place in chosen.order), limit)))

    def _samples_in(self, file: Path) -> list[Sample]:
        if is_text(file):
            (step,) = steps_of_kind(TokenizeStep, self._steps)
            if not (sentences := read_sentences(file, step.columns)):
                raise NpumakeError("holds no sentences\n  fill it in or remove it")
            return [Sample(file, row, sentence) for row, sentence in enumerate(sentences)]
        if is_clip(file):
            return [Sample(file, steps=self._listener.count(file))]
        count = 1 if is_photo(file) else len(next(iter(self._stacks(file).values())))
        return (
            [Sample(file, steps=count)] if count == 1 or self._streams else [Sample(file, row) for row in range(count)]
        )

    def prepare(self, sample: Sample) -> Prepared:
        """Prepare a sample that is one call of the model, or the first step of a sequence."""
        return next(self.steps(sample))

    def steps(self, sample: Sample) -> Iterator[Prepared]:
        """Prepare each call that the sample takes. The inputs that are fed back are left out."""
        for step in self.given_steps(sample):
            with naming(sample):
                written = self._decoded.tensors(step.tensors) if self._decoded else {}
            yield replace(step, tensors=step.tensors | written)

    def given_steps(self, sample: Sample) -> Iterator[Prepared]:
        """As `steps`, but without what the decoder of an encoder-decoder writes."""
        if is_clip(sample.file):
            name = self.inputs[0].name
            yield from (Prepared({name: x.features}, clip_share=x.share) for x in self._listener.excerpts(sample.file))
            return
        with naming(sample):
            stacks = {} if sample.passage or sample.sentence or is_photo(sample.file) else self._stacks(sample.file)
        for each in [replace(sample, row=row) for row in range(sample.steps)] if sample.steps > 1 else [sample]:
            yield self._prepared(each, {name: stack[each.row or 0] for name, stack in stacks.items()})

    def _prepared(self, sample: Sample, arrays: Mapping[str, Array]) -> Prepared:
        if sample.passage:
            with naming(sample):
                return Prepared(sample.passage.tensors())
        photo = read_photo(sample.file) if is_photo(sample.file) else None
        with naming(sample):
            if sample.sentence:
                return Prepared(self._tokenizer.tensors(sample.sentence.texts))
            if photo is None:
                if not self._are_pixels(arrays):
                    return self._from_arrays(arrays)
                photo = as_photo(np.ascontiguousarray(next(iter(arrays.values()))))
            wanted = self._names.only_input()
            if wanted.dtype.kind == "f" and not self._range_is_known:
                raise ConfigError(
                    f'is a photo, but no normalize step says which range the input "{wanted.name}" takes\n'
                    "  add the model's own as the last step of compile.preprocessing, and build again:\n"
                    "    - {op: normalize, divide: 255}  # for 0 to 1; add mean and std if it was trained with them\n"
                    "    - {op: normalize}  # for 0 to 255\n"
                    "  in a qbcompiler pipeline, write  scaleToUint8: true  in place of  divide: 255"
                )
            pixels = preprocess(photo, self._steps, grey=wanted.channels == 1)
            if wanted.encoding and pixels.dtype == np.uint8 and wanted.dtype == np.int8:
                pixels = pixels.astype(np.int16) - 128  # With no normalize step, pixels fill the input's range.
            brightness = np.searchsorted(np.cumsum(photo.convert("L").histogram()), 0.99 * photo.width * photo.height)
            frame = frame_of((photo.height, photo.width), self._steps)
            return Prepared({wanted.name: conformed(pixels, wanted, "hwc")}, float(brightness), frame)

    def _from_arrays(self, arrays: Mapping[str, Array]) -> Prepared:
        tensors = {each.name: conformed(arrays[each.name], each, self._layout) for each in self.inputs}
        raw = [name for name in self.pixels if are_bytes(arrays[name])]
        brightness = max((float(np.percentile(tensors[name], 99)) for name in raw), default=None)
        tensors |= {name: self.pixels[name].real(tensors[name]) for name in raw}
        return Prepared(tensors, brightness, self._array_frame())

    def _array_frame(self) -> Frame | None:
        """Return the frame of a prepared image, which shows its whole photo unless the steps crop or pad."""
        images = [each for each in self.inputs if len(each.shape) == 4]
        if len(images) != 1 or any(step.crops_or_pads for step in self._steps):
            return None
        height, width = images[0].shape[1:3] if images[0].channels_last else images[0].shape[2:]
        return frame_of((height, width), ())

    def _are_pixels(self, arrays: Mapping[str, Array]) -> bool:
        """Whether the arrays are a photo that the steps apply to: bytes for a float or quantized input."""
        (first, *others), wanted = arrays.values(), self.inputs[0]
        takes_others = wanted.dtype.kind == "f" or (wanted.encoding is not None and wanted.dtype != np.uint8)
        return bool(self._steps) and not others and first.dtype == np.uint8 and takes_others

    def _stacks(self, file: Path) -> dict[str, Array]:
        with self._lock:
            if self._open is None or self._open.file != file:
                self._open = ArrayFile(file)
            return self._stacked(self._names.by_input(self._open.arrays()))

    def _stacked(self, arrays: dict[str, Array]) -> dict[str, Array]:
        if self._are_pixels(arrays):
            return {name: pixel_stack(array, self._layout) for name, array in arrays.items()}
        if self._streams:
            return stacked_steps(arrays, self.inputs, self._layout)
        stacks = {each.name: stacked(arrays[each.name], each, self._layout) for each in self.inputs}
        if len({len(stack) for stack in stacks.values()}) > 1:
            counts = listing(f'{len(stack)} for "{name}"' for name, stack in stacks.items())
            raise NpumakeError(f"holds unequal counts of samples: {counts}\n  give every input as many")
        return stacks


def _row_order(rows: Sequence[Sample], first: int) -> Iterator[int]:
    """Order one file's samples, which start at the position `first`. A table's labels group its sentences."""
    names = [each.sentence.texts[0] if each.sentence else str(each.row) for each in rows]
    labels = [each.sentence and each.sentence.label for each in rows]
    groups = {label: (PurePath(label),) if label else () for label in set(labels)}
    yield from (first + place for place in grouped_order(names, [groups[label] for label in labels]))


@contextmanager
def naming(sample: Sample | Path) -> Iterator[None]:
    """Put the sample's name before any error that the block raises."""
    try:
        yield
    except NpumakeError as error:
        if str(error).startswith(str(sample)):
            raise
        raise type(error)(f"{sample}: {error}") from error
