"""A call of a network's `forward`. PyTorch models declare no inputs, so they come from settings and examples."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, listing, suggestion, warn
from npumake.frontends.inputs import shape_remedy
from npumake.frontends.limits import MAX_TENSOR_ELEMENTS
from npumake.frontends.source.source import InMemory, Source
from npumake.numerics import Array

Parameter = inspect.Parameter
_BY_PLACE = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]
    """By input name. A tensor is an example of an input; all else is a constant of the graph."""
    by_place: int
    """How many of the first go by position. The others go by name."""

    @property
    def tensors(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, torch.Tensor)}

    def of(self, network: Any, tensors: Mapping[str, Any]) -> Any:
        items = [(name, tensors.get(name, value)) for name, value in self.arguments.items()]
        return network(*(value for _, value in items[: self.by_place]), **dict(items[self.by_place :]))

    def settings(self, declared: Mapping[str, InputSetting]) -> dict[str, InputSetting]:
        """Return the input settings that remain after the export, which fix the tensors that have values."""
        return {name: replace(declared[name], dtype=None) for name in self.tensors if name in declared}


def call_for(source: Source, parameters: Sequence[Parameter], inputs: Mapping[str, InputSetting]) -> Call:
    arguments = _examples(source, parameters) if isinstance(source, InMemory) else {}
    problems = []
    for name, setting in inputs.items():
        try:
            arguments[name] = arguments[name] if name in arguments else _made_up(name, setting)
        except ConfigError as error:
            problems.append(f'{source.label}: input "{name}" {error}')
    if problems:
        raise ConfigError("\n".join(problems))
    return _bound(source, parameters, arguments)


def to_tensors(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Copy arrays into tensors, since a network may write to its inputs."""
    return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}


def _examples(source: InMemory, parameters: Sequence[Parameter]) -> dict[str, Any]:
    examples = source.examples
    if examples is not None and not isinstance(examples, Mapping):
        values = list(examples) if isinstance(examples, tuple | list) else [examples]
        places = _places(parameters, len(values))
        if len(places) < len(values):
            raise ConfigError(
                f"{source}: takes {len(places)} input(s), but there are {len(values)} examples\n"
                "  example_inputs holds the arguments of one call"
            )
        examples = dict(zip(places, values, strict=False))
    if nested := [f'"{name}"' for name, value in (examples or {}).items() if _holds_tensors(value)]:
        raise ConfigError(
            f"{source}: takes a list or a dict of tensors as {listing(nested)}\n"
            "  wrap it in a module whose forward takes each tensor as an argument"
        )
    return {name: _on_cpu(value) for name, value in (examples or {}).items()}


def _holds_tensors(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return any(isinstance(item, torch.Tensor | np.ndarray) or _holds_tensors(item) for item in items)


def _on_cpu(value: Any) -> Any:
    value = torch.from_numpy(np.array(value)) if isinstance(value, np.ndarray) else value
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().to("cpu", torch.float32 if value.is_floating_point() else value.dtype, copy=True)


def _made_up(name: str, setting: InputSetting) -> Any:
    """Make up an argument from its setting. A bare number stays one, for arguments such as flags and counts."""
    if setting.value is None and setting.shape is None:
        raise ConfigError(f"has no shape\n{shape_remedy(name, ['N', 'N'])}")
    if setting.shape is None and setting.dtype is None and not isinstance(setting.value, list):
        return setting.value
    if np.prod(setting.shape or [], dtype=float) > MAX_TENSOR_ELEMENTS:
        raise ConfigError(f"is over the limit of {MAX_TENSOR_ELEMENTS:,} elements\n  use a smaller shape")
    try:
        value = np.array(1.0 if setting.value is None else setting.value)
        array = np.broadcast_to(value, value.shape if setting.shape is None else setting.shape)
        return _on_cpu(array.astype(setting.dtype or value.dtype))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"cannot take the value {setting.value}\n  change the value or the shape") from error


def _places(parameters: Sequence[Parameter], count: int) -> list[str]:
    """The names of the positional arguments. Those of `*args` are args_0, args_1 and so on, as in torch.export."""
    rest = [f"{each.name}_{n}" for each in parameters if each.kind == Parameter.VAR_POSITIONAL for n in range(count)]
    return [each.name for each in parameters if each.kind in _BY_PLACE] + rest


def _bound(source: Source, parameters: Sequence[Parameter], arguments: dict[str, Any]) -> Call:
    places = _places(parameters, max(len(arguments), 1))
    named = [each.name for each in parameters if each.kind not in _ANY_NUMBER]
    needed = [each.name for each in parameters if each.name in named and each.default is Parameter.empty]
    needed = needed or ([] if arguments.keys() & named else places[:1])
    if len(arguments) == len(needed) == 1 and not arguments.keys() & {*places, *named} and needed[0] in places:
        warn(f'{source.label}: forward calls its input "{needed[0]}"; the package calls it "{next(iter(arguments))}"')
        return Call(arguments, 1)
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in parameters)
    unknown = [name for name in arguments if name not in (*places, *named) and not takes_any]
    problems = [f'{source.label}: has no input "{name}"\n  {suggestion(name, {*named, *needed})}' for name in unknown]
    for name in needed:
        if name not in arguments:
            remedy = "  give  example_inputs=" if isinstance(source, InMemory) else shape_remedy(name, [*"NCHW"])
            problems.append(f'{source.label}: input "{name}" has no shape\n{remedy}')
    if problems:
        raise ConfigError("\n".join(problems))
    count = next((place for place, name in enumerate(places) if name not in arguments), len(places))
    order = dict.fromkeys((*places[:count], *named, *sorted(arguments)))
    return Call({name: arguments[name] for name in order if name in arguments}, count)
