"""Checks the arrays that a caller gives a package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npumake.errors import NpumakeError, suggestion
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.contents import Package


def checked_inputs(package: Package, types: Sequence[TensorType], given: Mapping[str, Any]) -> dict[str, Array]:
    """Convert the arrays to these types, or raise an error that lists all that is wrong with them."""
    wanted, fixed = {each.name: each for each in types}, package.fixed_inputs
    if not isinstance(given, Mapping):
        raise NpumakeError(f"run takes arrays by name\n  as in  run({{{next(iter(wanted))!r}: array}})")
    problems = [f'the input "{name}" is missing\n  give {_shown(wanted[name])}' for name in wanted if name not in given]
    given = {name: _normalized(package, value, wanted.get(name)) for name, value in given.items()}
    for name, value in given.items():
        if name in wanted:
            problems += _mismatch(np.asarray(value), wanted[name])
        elif name not in fixed:
            problems.append(f'the package has no input "{name}"\n  {suggestion(str(name), wanted)}')
        elif not np.array_equal(np.ravel(value), np.ravel(fixed[name])):
            problems.append(f'the input "{name}" was fixed at {fixed[name]} when this was built\n  leave it out')
    if problems:
        raise NpumakeError("\n".join(problems))
    return {name: np.asarray(given[name], each.dtype) for name, each in wanted.items()}


def _normalized(package: Package, value: Any, wanted: TensorType | None) -> Any:
    """Turn uint8 pixels into real values. The port's scale is one grey level, so the NPU gets the same bytes."""
    pixels, array = wanted and package.pixel_inputs.get(wanted.name), np.asarray(value)
    fits = wanted and wanted.shape == list(array.shape)
    return pixels.real(array) if pixels and fits and array.dtype == np.uint8 else value


def _shown(wanted: TensorType) -> str:
    return f"{wanted.dtype} of the shape {wanted.shape}"


def _mismatch(array: Array, wanted: TensorType) -> list[str]:
    if list(array.shape) != wanted.shape or not np.can_cast(array.dtype, np.dtype(wanted.dtype), "same_kind"):
        return [f'the input "{wanted.name}" is {array.dtype} of the shape {list(array.shape)}\n  give {_shown(wanted)}']
    if array.dtype == np.uint8 and np.dtype(wanted.dtype).kind == "f":
        return [f'the input "{wanted.name}" is uint8, and run does no preprocessing\n  give {_shown(wanted)}']
    if array.dtype.kind == "f" and np.isnan(array).any():
        return [f'the input "{wanted.name}" holds NaN\n  give numbers']
    return []
