"""A loaded package, as its users call it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake.config.cores import all_cores
from npumake.errors import NpumakeError, suggestion
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.mxq import Package
from npumake.runtime.executor import Executor


class Model:
    """`inputs` and `outputs` each have a `name`, a `dtype` and a `shape`. Several threads may call `run`."""

    def __init__(self, package: Package) -> None:
        self._package, self._executor = package, Executor(package, all_cores())
        self.inputs, self.outputs = package.inputs, package.outputs

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Takes and gives arrays by name, with the source model's shapes, layout and types.

        An input whose normalization is fused may also be given as uint8 pixels.
        """
        tensors = self._executor.run(self._checked(inputs))
        return {output.name: tensors[output.name] for output in self.outputs}

    def _normalized(self, name: str, value: Any) -> Any:
        """The port's scale is one grey level, so the NPU gets the same bytes again."""
        pixels, array = self._package.pixel_inputs.get(name), np.asarray(value)
        fits = any(each.name == name and each.shape == list(array.shape) for each in self.inputs)
        return pixels.real(array) if pixels and fits and array.dtype == np.uint8 else value

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Array]:
        wanted, fixed = {each.name: each for each in self.inputs}, self._package.fixed_inputs
        if not isinstance(given, Mapping):
            raise NpumakeError(f"run takes arrays by name\n  as in  run({{{next(iter(wanted))!r}: array}})")
        problems = [
            f'the input "{name}" is missing\n  give {_shown(wanted[name])}' for name in wanted if name not in given
        ]
        given = {name: self._normalized(name, value) for name, value in given.items()}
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
