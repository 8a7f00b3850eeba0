"""The tensors of a TFLite file. Each knows the operator that makes it, so a file is given by its outputs alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npumake.graph.model import Shape
from npumake.numerics import Array, integer_range
from npumake.quantize.per_tensor.graph import Grid

MAX_AXES = 4
"""The most axes of a tensor that an operator computes with."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """A constant that is no feature map: sizes, axes, weights or a bias."""

    integers: Array
    scales: Array | None = None
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Stored:
    """A feature map: an input of the file, a constant, or the result of `op`."""

    shape: Shape
    grid: Grid
    op: str | None = None
    inputs: tuple["Stored | Parameter", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """By their names in the Python classes of TFLite's schema."""
    integers: Array | None = None

    def then(
        self,
        op: str,
        *others: "Stored | Parameter",
        shape: Sequence[int] | None = None,
        grid: Grid | None = None,
        **options: Any,
    ) -> "Stored":
        """The result of an operator on this tensor. By default it has the same shape and grid."""
        return Stored(self.shape if shape is None else tuple(shape), grid or self.grid, op, (self, *others), options)

    def reshaped(self, shape: Sequence[int]) -> "Stored":
        if tuple(shape) == self.shape:
            return self
        if self.integers is not None:
            return replace(self, shape=tuple(shape), integers=self.integers.reshape(shape))
        if self.op == "RESHAPE" and isinstance(source := self.inputs[0], Stored):
            return source.reshaped(shape)
        return self.then("RESHAPE", sizes(shape), shape=shape)

    def on(self, grid: Grid) -> "Stored":
        """The same values on another grid, which they saturate at its ends."""
        if grid == self.grid:
            return self
        if self.integers is not None:
            return constant(self.grid.reals(self.integers), grid)
        return self.then("QUANTIZE", grid=grid)

    def widened(self) -> "Stored":
        """The same values, exactly, in 16 bits."""
        return self if self.grid.bits == 16 else self.on(Grid(16, self.grid.scale / 128, 0))

    @property
    def peak(self) -> float:
        """How far from 0 a value can be."""
        return max(map(abs, self.grid.ends))


def sizes(numbers: Sequence[int] | Sequence[Sequence[int]]) -> Parameter:
    return Parameter(np.array(numbers, np.int32))


def symmetric(peak: float, bits: int = 16) -> Grid:
    """The finest grid without a zero point that reaches `peak`."""
    return Grid(bits, float(np.float32((peak or 1.0) / integer_range(bits)[1])), 0)


def constant(reals: Array, grid: Grid) -> Stored:
    return Stored(reals.shape, grid, integers=grid.integers(reals))


def fitted(reals: Array, bits: int) -> Stored:
    """A constant on a grid of its own, on which its largest value is exact."""
    return constant(reals, symmetric(float(np.abs(reals).max()), bits))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
