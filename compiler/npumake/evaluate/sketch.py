"""A sketch of the float model's outputs: a few numbers for each of a few samples, from which drift can be told.

Each number is a signed sum over a pseudo-random share of a tensor's elements, a count sketch. The distance between two
sketches estimates that between their tensors, but no sample can be worked out from them. The float model is sketched
because it is free of quantization noise, which the SQNR already measures.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from npumake.config.data import Data
from npumake.config.figures import SKETCH_BUCKETS, SKETCH_VIEWS, SketchFigures
from npumake.data.samples import Sample
from npumake.evaluate.noise import SELECTING
from npumake.evaluate.scoring.maps import real_values
from npumake.evaluate.worst import sample_name
from npumake.files import digest_file, digest_json
from npumake.graph.model import Graph, Tensor
from npumake.lowering.encodings import port_encoding
from npumake.numerics import Array

SAMPLES = 8
MOST_TENSORS = 16
MOST_ELEMENTS = 1 << 19
"""A larger tensor is sketched from so many of its elements."""
_LEAST_TO_SCALE = 16
"""A channel with fewer elements is measured against the whole tensor, since its own size may be near 0 by chance."""


class Sketcher:
    def __init__(self, graph: Graph, data: Data, samples: Sequence[Sample]) -> None:
        """Samples are picked by a hash of their names, so most picks survive when others come or go."""
        self._graph, self.tensors, digest = graph, _telling_tensors(graph), cache(digest_file)
        picked = sorted(range(len(samples)), key=lambda n: digest_json(sample_name(data, samples[n])))[:SAMPLES]
        self._identities: dict[int, str] = {}
        for index, sample in ((each, samples[each]) for each in picked):
            contents = sample.sentence.texts if sample.sentence else [digest(sample.file), sample.row]
            self._identities[index] = digest_json(contents)[:8]

    def of_sample(self, index: int, tensors: Mapping[str, Array]) -> list[Array]:
        """Sketch each tensor, if the sample at `index` is one of the picked."""
        if index not in self._identities:
            return []
        seed = int(self._identities[index], 16)
        return [
            _of_numbers(real_values(self._graph, each, tensors), seed)
            if self._is_real(each)
            else _of_choices(tensors[each.name], seed)
            for each in self.tensors
        ]

    def figures(self, sketches: Sequence[list[Array]]) -> SketchFigures:
        """Join what `of_sample` gave for each sample."""
        by_tensor = zip(*(sketches[index] for index in self._identities), strict=True)
        return {
            "samples": [*self._identities.values()],
            "tensors": [
                {
                    "name": tensor.name,
                    "shape": list(tensor.shape),
                    "are_choices": not self._is_real(tensor),
                    "sums": b64encode(np.clip(sums, -1e38, 1e38).astype("<f4").tobytes()).decode(),
                }
                for tensor, sums in zip(self.tensors, by_tensor, strict=True)
            ],
        }

    def _is_real(self, tensor: Tensor) -> bool:
        return tensor.is_float or port_encoding(self._graph, tensor) is not None


def _telling_tensors(graph: Graph) -> list[Tensor]:
    """The outputs, but in place of a list that NMS or the like has selected, what it was selected from."""
    selecting = [node for node in graph.nodes if node.op in SELECTING]
    selected = graph.descendants(selecting)
    listed = graph.descendants(node for node in selecting if not node.op.startswith("Arg"))
    outputs = [t for t in graph.outputs if graph.producer.get(t) not in listed and t.dtype and t.dtype.kind in "fiub"]
    sources = [t for node in selecting for t in node.operands if t.is_float and graph.producer.get(t) not in selected]
    return list(dict.fromkeys([*outputs, *sources]))[:MOST_TENSORS]


def _of_numbers(tensor: Array, seed: int) -> Array:
    """Sketch the values, and their rough logarithms, in which small scores count beside large coordinates."""
    elements = _some_elements(tensor.size)
    values = np.ravel(tensor)[elements].astype(np.float64)
    sizes = np.abs(values[values != 0])
    typical = max(float(np.median(sizes)), 1e-5 * min(sizes.max(), 1)) if sizes.size else 1
    places, logarithms = _places(values.size, seed), np.arcsinh(values / typical)
    whole = [_signed_sums(_hashed(2 * places + n), each) for n, each in enumerate((values, logarithms))]
    shape, signed = np.squeeze(tensor).shape or (1,), _signed(_hashed(2 * places), logarithms)
    axes = elements // (tensor.size // max(shape[0], 1) or 1), elements % max(shape[-1], 1)
    return np.array([*whole, *(_by_channel(signed, channels) for channels in axes)])


def _by_channel(signed: Array, channels: Array) -> Array:
    """Sum whole channels, each scaled to a length of 1, so that a change in one stands out however small it is."""
    counts, squares = np.bincount(channels), np.bincount(channels, signed**2)
    usual = counts * squares.sum() / max(signed.size, 1)
    lengths = np.sqrt(np.where(counts < _LEAST_TO_SCALE, usual, np.maximum(squares, 1e-6 * usual)))
    sums = np.bincount(channels, signed) / np.where(lengths > 0, lengths, 1)
    return np.bincount(np.arange(sums.size) % SKETCH_BUCKETS, sums, SKETCH_BUCKETS)


def _of_choices(tensor: Array, seed: int) -> Array:
    """Sketch class numbers and the like, of which any two are equally far apart."""
    values = np.ravel(tensor)[_some_elements(tensor.size)].astype(np.int64).view(np.uint64)
    views = (_hashed(_hashed(SKETCH_VIEWS * _places(values.size, seed) + n) + values) for n in range(SKETCH_VIEWS))
    return np.array([_signed_sums(each, np.ones(values.size)) for each in views])


def _places(count: int, seed: int) -> Array:
    """Each sample has sums of its own, so that two changes which cancel in one sample's do not in the next's."""
    return np.arange(count) + seed * MOST_ELEMENTS


def _some_elements(count: int) -> Array:
    if count <= MOST_ELEMENTS:
        return np.arange(count)
    return (_hashed(np.arange(MOST_ELEMENTS)) % np.uint64(count)).astype(np.intp)


def _hashed(numbers: Array) -> Array:
    """SplitMix64. Baselines depend on these bits, which NumPy's generators do not promise to keep."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits


def _signed_sums(hashes: Array, values: Array) -> Array:
    buckets = (hashes >> np.uint64(32)).astype(np.intp) % SKETCH_BUCKETS
    return np.bincount(buckets, _signed(hashes, values), SKETCH_BUCKETS)


def _signed(hashes: Array, values: Array) -> Array:
    return np.where(hashes & np.uint64(1), values, -values)
