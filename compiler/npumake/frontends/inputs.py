"""Makes a model's inputs static, from the user's settings."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, suggestion, warn
from npumake.graph.passes.convert import new_constant
from npumake.numerics import Array

Dims = list[int | str]
"""A size, or the name of an open one."""


class OpenSizesError(ConfigError):
    """Inputs have sizes that neither the model nor the user has set."""

    def __init__(self, message: str, sizes: Mapping[str, Dims] | None = None) -> None:
        super().__init__(message)
        self.sizes = sizes or {}


def bind_inputs(model: ir.Model, settings: Mapping[str, InputSetting], label: str) -> dict[str, Array]:
    """Apply the user's input settings, and return the values of the inputs that became constants."""
    graph = model.graph
    inputs = {str(value.name): value for value in graph.inputs}
    problems = [
        f'{label}: has no input "{name}"\n  {suggestion(name, inputs)}' for name in settings if name not in inputs
    ]
    known = _named_sizes(inputs, settings)
    fixed: dict[str, Array] = {}
    left_open: dict[str, Dims] = {}
    for name, value in inputs.items():
        setting = settings.get(name, InputSetting())
        try:
            if value.dtype is None or not isinstance(value.type, ir.TensorType):
                raise ConfigError("is not a tensor\n  export the model with tensors as its inputs")
            if setting.dtype not in (None, value.dtype.numpy().name):
                raise ConfigError(f"is {value.dtype.numpy()}, not {setting.dtype}\n  remove its dtype")
            if setting.value is None:
                value.shape = ir.Shape(_static_shape(name, _dims(value), setting.shape, known, label))
            else:
                fixed[name] = _fix(graph, value, setting)
        except ConfigError as error:
            problems.append(f'{label}: input "{name}" {error}')
            left_open |= error.sizes if isinstance(error, OpenSizesError) else {}
    if problems:
        message = "\n".join(problems)
        raise OpenSizesError(message, left_open) if len(left_open) == len(problems) else ConfigError(message)
    return fixed


def _dims(value: ir.Value) -> Dims | None:
    if value.shape is None:
        return None
    sizes = [size if isinstance(size, int) else size.value for size in value.shape.dims]
    return [s if (isinstance(s, int) and s > 0) or (isinstance(s, str) and s.isidentifier()) else "" for s in sizes]


def _named_sizes(inputs: Mapping[str, ir.Value], settings: Mapping[str, InputSetting]) -> dict[str, int]:
    """Collect the named sizes that the user has set. One that is set for one input holds for the others."""
    return {
        dim: size
        for name, value in inputs.items()
        for dim, size in zip(_dims(value) or (), settings.get(name, InputSetting()).shape or (), strict=False)
        if isinstance(dim, str) and dim
    }


def _static_shape(
    name: str, dims: Dims | None, declared: list[int] | None, known: dict[str, int], label: str
) -> list[int]:
    if declared is not None:
        _check_fit(dims, declared)
        return declared
    if dims is None:
        raise ConfigError(f"has no shape\n{shape_remedy(name, ['N', 'N'])}")
    sizes: Dims = [known.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
    batch = [i for i, size in enumerate(sizes) if isinstance(size, str) and (i == 0 or "batch" in size.lower())]
    sizes = [1 if axis in batch else size for axis, size in enumerate(sizes)]
    if still_open := [f'"{s}"' if s else f"on axis {axis}" for axis, s in enumerate(sizes) if isinstance(s, str)]:
        what = f"the open size{'s' * (len(still_open) > 1)} {' and '.join(still_open)}"
        raise OpenSizesError(f"has {what}\n{shape_remedy(name, sizes)}", {name: sizes})
    if batch:
        warn(f'{label}: input "{name}" has an open batch size, which is taken as 1')
    return [int(size) for size in sizes]


def _check_fit(dims: Dims | None, declared: list[int]) -> None:
    if dims is not None and (
        len(dims) != len(declared) or any(isinstance(d, int) and d != g for d, g in zip(dims, declared, strict=True))
    ):
        shown = ", ".join(str(dim or "?") for dim in dims)
        raise ConfigError(f"has the shape [{shown}], which {declared} does not fit\n  change only the open sizes")


def shape_remedy(name: str, sizes: Sequence[int | str]) -> str:
    shown = [str(size).upper() or "N" for size in sizes]
    key = name if name.isidentifier() else json.dumps(name)
    return (
        f"  set it in the manifest:  inputs: {{{key}: {{shape: [{', '.join(shown)}]}}}}\n"
        f"  or on the command line:  --input-shape {name}={','.join(shown)}"
    )


def _fix(graph: ir.Graph, value: ir.Value, setting: InputSetting) -> Array:
    dims, dtype = _dims(value), (value.dtype or ir.DataType.FLOAT).numpy()
    shape = setting.shape or (dims if dims and all(isinstance(dim, int) for dim in dims) else None)
    try:
        declared_value = np.array(setting.value)
        array = np.broadcast_to(declared_value, [int(size) for size in shape or declared_value.shape]).astype(dtype)
        if dtype.kind != "f" and (array != declared_value).any():
            raise ValueError
    except (ValueError, TypeError) as error:
        raise ConfigError(f"is {dtype} and cannot take the value {setting.value}\n  change the value") from error
    _check_fit(dims, list(array.shape))
    graph.inputs.remove(value)
    value.replace_all_uses_with(new_constant(graph, str(value.name), array), replace_graph_outputs=True)
    return array
