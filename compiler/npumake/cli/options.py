"""Options that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, suggestion
from npumake.fleet.stages import STAGES

Model = Annotated[str, Option("--model", help="An ONNX file, or hf://owner/repo[@revision][/file].")]
Samples = Annotated[
    list[Path],
    Option("--calib-data-path", help="A folder or .txt list of photos, .npy or .npz files; or sentences. Repeatable."),
]
TargetDevice = Annotated[
    str, Option("--target-device", help="aries-rb, regulus-rb, regulus-ra, or a target's YAML file.")
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Backend = Annotated[str | None, Option("--backend", help="The source's format. By default, from the file.")]
Shapes = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="NAME=1,3,32,32", help="Sizes that the model leaves open. Repeatable."),
]
Values = Annotated[
    list[str] | None, Option("--input-value", metavar="NAME=16000", help="Makes an input a constant. Repeatable.")
]
Preset = Annotated[str | None, Option("--config-preset", help="A preset's name or file.")]
Config = Annotated[Path | None, Option("--compile-config", help="A YAML or JSON file of settings, over the preset's.")]
Offload = Annotated[
    bool | None,
    Option("--cpu-offload/--no-cpu-offload", help="Whether the CPU head and tail are packaged. By default they are."),
]
Cores = Annotated[int | None, Option("--cores", "-c", min=1, help="By default, all.")]


def input_settings(shapes: list[str] | None, values: list[str] | None) -> dict[str, InputSetting]:
    sizes = _by_name("--input-shape", shapes, _shape, "images=1,3,640,640")
    constants = _by_name("--input-value", values, _value, "sr=16000")
    return {name: InputSetting(sizes.get(name), constants.get(name)) for name in sizes | constants}


def stage_named(name: str) -> str:
    if name not in STAGES:
        raise ConfigError(f'--until: there is no stage "{name}"\n  {suggestion(name, STAGES)}')
    return name


def _by_name(option: str, given: list[str] | None, parse: Callable[[str], Any], example: str) -> dict[str, Any]:
    found = {}
    for text in given or []:
        name, _, value = text.rpartition("=")
        try:
            if not name or name in found:
                raise ValueError(name)
            found[name] = parse(value)
        except ValueError as error:
            raise ConfigError(
                f'{option}: cannot take "{text}"\n  give each input once, as in  {option} {example}'
            ) from error
    return found


def _value(text: str) -> Any:
    value = json.loads(text)
    if not isinstance(value, int | float | list):
        raise ValueError(text)
    return value


def _shape(text: str) -> list[int]:
    sizes = [int(size) for size in text.strip("[]() ").replace("x", ",").split(",") if text]
    if min(sizes, default=1) < 1:
        raise ValueError(text)
    return sizes
