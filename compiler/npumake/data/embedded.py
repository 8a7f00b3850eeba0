"""Arrays of embeddings as a language model's samples. Each file is one text, of any length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from npumake.config.data import Data
from npumake.data.array_files import ArrayFile
from npumake.data.arrays import Input, conformed, input_of, stacked
from npumake.data.choice import keep_chosen, spread_order
from npumake.data.find import ARRAY_SUFFIXES, find_files
from npumake.data.named_arrays import ArrayNames
from npumake.data.passages import USUAL_COUNT, gaps_for
from npumake.errors import NpumakeError
from npumake.graph.language import POSITIONS, TEXT_SPACING, Decoder
from npumake.graph.model import Graph
from npumake.numerics import Array


def are_embeddings(data: Data) -> bool:
    """Whether a language model's samples are arrays of floats, and not text."""
    first = find_files(data.sources)[0]
    return first.suffix.lower() in ARRAY_SUFFIXES and any(x.dtype.kind == "f" for x in _opened(first).values())


def most_tokens(files: Sequence[Path]) -> int:
    """The length of the longest text among the files that hold embeddings, or 0."""
    arrays = (x for file in files if file.suffix.lower() in ARRAY_SUFFIXES for x in _opened(file).values())
    return max((each.shape[-2] for each in arrays if each.ndim > 1 and each.dtype.kind == "f"), default=0)


def _opened(file: Path) -> dict[str, Array]:
    try:
        return ArrayFile(file).arrays()
    except NpumakeError as error:
        raise NpumakeError(f"{file}: {error}") from error


class EmbeddingFiles:
    """Cuts files of embeddings into passages, for a decoder that takes them. It may have an encoder's result too."""

    def __init__(self, graph: Graph, decoder: Decoder) -> None:
        self.decoder, self.rows = decoder, input_of(graph, graph.tensors[decoder.tokens])
        self._others = [input_of(graph, t) for t in graph.inputs if t.name not in (decoder.tokens, POSITIONS)]
        self._names = ArrayNames(graph, [self.rows, *self._others])

    def passages(self, data: Data) -> tuple[list["EmbeddedPassage"], list[int]]:
        """Return passages from all over the files, and the order in which they were chosen, as positions among them."""
        length, found = self.rows.shape[0], []
        for file in find_files(data.sources, text=False):
            count = len(self.read(file)[0])
            starts = range(1, 2 if self._others else max(count - length + 2, 2), max(length - 1, 1))
            found += [EmbeddedPassage(self, file, start, min(count, length)) for start in starts]
        passages, order = keep_chosen(found, islice(spread_order(range(len(found))), data.limit or USUAL_COUNT))
        gaps = gaps_for(order, self.decoder.positions - length)
        return [replace(each, gap=gaps[place]) for place, each in enumerate(passages)], order

    def read(self, file: Path) -> tuple[Array, list[tuple[Input, Array]]]:
        """A file's [token, channel] rows, and its array for each further input. Their values are not yet read."""
        opened, width = _opened(file), self.rows.shape[1]
        try:
            arrays = self._names.by_input(opened)
            rows = arrays[self.rows.name]
            if not (rows.ndim > 1 and rows.size and rows.size == rows.shape[-2] * width and rows.dtype.kind == "f"):
                raise NpumakeError(
                    f"holds {rows.dtype} of the shape {list(rows.shape)}, which are not this model's embeddings\n"
                    f"  save each text in a file of its own, as floats of the shape [1, tokens, {width}]"
                )
            others = [(each, stacked(arrays[each.name], each, "auto")[0]) for each in self._others]
        except NpumakeError as error:
            raise type(error)(f"{file}: {error}") from error
        return rows.reshape(-1, width), others


@dataclass(frozen=True)
class EmbeddedPassage:
    """A text's first token, which attention treats unlike the others, and those from `start` on.

    A short text is repeated to fill the passage. After an encoder, its copies do not see each other.
    """

    files: EmbeddingFiles
    file: Path
    start: int
    count: int
    """Its tokens, without the copies."""
    gap: int = 0
    """Calibration puts so many positions between the first token and the rest, to meet all that a long text will."""

    def tensors(self, with_gap: bool = True) -> dict[str, Array]:
        (rows, others), wanted = self.files.read(self.file), self.files.rows
        copy, place = np.divmod(np.arange(wanted.shape[0]), self.count)
        positions = copy * (TEXT_SPACING if others else self.count) + place
        positions[1:] += self.gap * with_gap
        arrays = [(wanted, rows[np.where(place, place + self.start - 1, 0)]), *others]
        return {each.name: conformed(array, each, "auto") for each, array in arrays} | {POSITIONS: positions[None]}
