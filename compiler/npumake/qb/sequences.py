"""Between the arrays that qbruntime's users send and get, and an encoder that takes any length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npumake.errors import NpumakeError
from npumake.graph.any_length import AnyLength
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.qb.layouts import Run, listed_arrays


class SequenceLayouts:
    """A sequence may lack its batch axis, or have a further axis of 1 before it. Outputs keep the source's rank."""

    def __init__(self, package: Package, lengths: AnyLength) -> None:
        self._package, self._lengths = package, lengths
        self._inputs = [t for t in package.inputs if not (lengths.takes_embeddings and t.name == lengths.mask)]

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [self._shape(each) for each in self._inputs]

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [self._shape(each) for each in self._package.outputs]

    def infer(self, run: Run, given: Any) -> list[Array]:
        masked = isinstance(given, list | tuple) and len(given) == len(self._package.inputs)
        unmasked = [each for each in self._package.inputs if each.name != self._lengths.mask]
        wanted: Sequence[TensorType] = self._inputs if masked else unmasked
        arrays = listed_arrays(given, [each.name for each in wanted])
        results = run({each.name: self._fitted(array, each) for array, each in zip(arrays, wanted, strict=True)})
        return [np.array(results[each.name], np.float32, order="C") for each in self._package.outputs]

    def _shape(self, tensor: TensorType) -> tuple[int, ...]:
        lengths, shape = self._lengths, [size or -1 for size in tensor.shape or ()]
        if axis := {lengths.mask: -1, **lengths.inputs, **lengths.outputs}.get(tensor.name):
            shape[axis] = -1
        return tuple(shape)

    def _fitted(self, array: Array, wanted: TensorType) -> Array:
        shape = self._shape(wanted)
        extra = max(array.ndim - len(shape), 0)
        sizes = ((1,) * len(shape) + array.shape)[array.ndim :]
        if set(array.shape[:extra]) - {1} or any(n not in (-1, size) for n, size in zip(shape, sizes, strict=True)):
            raise NpumakeError(
                f'the input "{wanted.name}" has the shape {list(array.shape)}\n'
                f"  give {list(shape)}, where -1 is up to {self._lengths.length} tokens"
            )
        return array.reshape(sizes)
