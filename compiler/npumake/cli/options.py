"""Options that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import yaml
from typer import Option

from npumake.config import settings
from npumake.config.document import merged
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError
from npumake.frontends.source.backends import BACKENDS

Model = Annotated[
    str, Option("--model", help="A file, a folder, FILE.py:FUNCTION, or hf://owner/repo[@revision][/file].")
]
Samples = Annotated[
    list[Path] | None,
    Option(
        "--calib-data-path",
        help="A folder or .txt list of photos, .npy or .npz files; or sentences. Repeatable. An already "
        "quantized model needs none.",
    ),
]
TargetDevice = Annotated[
    str, Option("--target-device", help="A name, such as aries-rb or cpu-int8, or a target's YAML file.")
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Backend = Annotated[str | None, Option("--backend", help=f"{', '.join(BACKENDS)}. By default, from the file.")]
Weights = Annotated[
    str | None, Option("--weights", help="For a PyTorch factory, or a Darknet .cfg that is not beside them.")
]
ModelOptions = Annotated[
    list[str] | None,
    Option(
        "--model-option", metavar="KEY=VALUE", help="Another key of a manifest's model, as in nms=true. Repeatable."
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="NAME=1,3,32,32", help="Sizes that the model leaves open. Repeatable."),
]
Types = Annotated[
    list[str] | None,
    Option("--input-dtype", metavar="NAME=int64", help="For a PyTorch input that is not float32. Repeatable."),
]
Values = Annotated[
    list[str] | None, Option("--input-value", metavar="NAME=16000", help="Makes an input a constant. Repeatable.")
]
FedFrom = Annotated[
    list[str] | None,
    Option("--input-from", metavar="NAME=OUTPUT", help="Feeds a streaming model's state from an output. Repeatable."),
]
Preset = Annotated[str | None, Option("--config-preset", help="A preset's name or file.")]
Config = Annotated[Path | None, Option("--compile-config", help="A YAML or JSON file of settings, over the preset's.")]
Offload = Annotated[
    bool | None,
    Option("--cpu-offload/--no-cpu-offload", help="Whether the CPU head and tail are packaged. By default they are."),
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", help="Custom operators: a Python file or an onnxruntime operator library. Repeatable."),
]
Scheme = Annotated[str | None, Option("--scheme", help="One of the package's schemes. By default, its first.")]
MinSqnr = Annotated[
    float | None, Option(metavar="DB", help="Write nothing below this SQNR on a few calibration samples. By default 6.")
]
Cores = Annotated[int | None, Option("--cores", "-c", min=1, help="By default, all.")]


def input_options(
    shapes: list[str] | None, values: list[str] | None, types: list[str] | None, fed: list[str] | None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Parses --input-shape, --input-value, --input-dtype and --input-from, each into a mapping by the input's name."""
    return (
        _by_name("--input-shape", shapes, _shape, "images=1,3,640,640"),
        _by_name("--input-value", values, _value, "sr=16000"),
        _by_name("--input-dtype", types, str, "input_ids=int64"),
        _by_name("--input-from", fed, str, "state=next_state"),
    )


def input_settings(
    shapes: list[str] | None, values: list[str] | None, types: list[str] | None = None, fed: list[str] | None = None
) -> dict[str, InputSetting]:
    return settings.input_settings(*input_options(shapes, values, types, fed))


def model_options(weights: str | None, given: list[str] | None) -> dict[str, Any]:
    """Parses --weights and --model-option. Values are YAML, and a dotted key reaches into a mapping."""
    options: dict[str, Any] = {"weights": weights} if weights else {}
    for text in given or []:
        key, _, written = text.partition("=")
        try:
            if not (key and written):
                raise ValueError(text)
            value = yaml.safe_load(written)
        except (ValueError, yaml.YAMLError) as error:
            raise ConfigError(
                f'--model-option: cannot take "{text}"\n'
                "  write KEY=VALUE, as in  signature=serve  or  nms.iou_threshold=0.5  or  'outputs=[boxes, scores]'"
            ) from error
        for part in reversed(key.split(".")):
            value = {part: value}
        options = merged(options, value)
    return options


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
