"""A loaded package, as its users call it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake.config.cores import all_cores
from npumake.errors import NpumakeError, suggestion
from npumake.graph.feedback import CarriedState
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.executor import Executor


class LoadedModel:
    """A package that is ready to run. Several threads may call `run`.

    `inputs` and `outputs` are those of its first entry point. Each has a `name`, a `dtype` and a `shape`.
    """

    def __init__(self, package: Package) -> None:
        if package.kv_cache:
            raise NpumakeError("the package is a language model\n  use  npumake generate,  or  npumake.load  in Python")
        self._package, self._executor = package, Executor(package, all_cores())
        self.inputs, self.outputs = package.inputs, package.outputs

    def run(self, inputs: Mapping[str, Any], entry_point: str | None = None) -> dict[str, Array]:
        """Takes and gives arrays by name, with the source model's shapes, layout and types.

        An input whose normalization is fused may also be given as uint8 pixels.
        """
        entry = self._package.entered_at(entry_point).entry_point
        tensors = self._executor.run(self._checked(inputs, {each.name: each for each in entry.inputs}), entry_point)
        return {output.name: tensors[output.name] for output in entry.outputs}

    def stream(self) -> "Stream":
        """Start a sequence of calls, over which the package's declared state is fed back."""
        return Stream(self, self._package)

    def _normalized(self, value: Any, wanted: TensorType | None) -> Any:
        """Turn uint8 pixels into real values. The port's scale is one grey level, so the NPU gets the same bytes."""
        pixels, array = wanted and self._package.pixel_inputs.get(wanted.name), np.asarray(value)
        fits = wanted and wanted.shape == list(array.shape)
        return pixels.real(array) if pixels and fits and array.dtype == np.uint8 else value

    def _checked(self, given: Mapping[str, Any], wanted: Mapping[str, TensorType]) -> dict[str, Array]:
        fixed = self._package.fixed_inputs
        if not isinstance(given, Mapping):
            raise NpumakeError(f"run takes arrays by name\n  as in  run({{{next(iter(wanted))!r}: array}})")
        problems = [
            f'the input "{name}" is missing\n  give {_shown(wanted[name])}' for name in wanted if name not in given
        ]
        given = {name: self._normalized(value, wanted.get(name)) for name, value in given.items()}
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


class Stream:
    """One sequence of calls. Each fed-back input takes its output's last value, and zeros at first."""

    def __init__(self, model: LoadedModel, package: Package) -> None:
        self._model, self._package = model, package
        self._state = CarriedState(package.feedback, (t for each in package.entry_points.values() for t in each.inputs))

    def run(self, inputs: Mapping[str, Any], entry_point: str | None = None) -> dict[str, Array]:
        """As the model's `run`, but the fed-back inputs may be left out."""
        taken = {tensor.name for tensor in self._package.entered_at(entry_point).entry_point.inputs}
        carried = {name: value for name, value in self._state.values.items() if name in taken}
        self._state.advance(outputs := self._model.run({**carried, **inputs}, entry_point))
        return outputs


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
