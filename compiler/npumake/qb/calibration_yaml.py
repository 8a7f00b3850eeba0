"""The YAML recipe of `make_calib`, as a function from a photo's path to an array."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from npumake.api import File
from npumake.config.document import Document, read_document
from npumake.config.preprocessing import (
    ColorStep,
    CropStep,
    NormalizeStep,
    PreprocessingStep,
    ResizeStep,
    steps_from_data,
)
from npumake.config.schema import problems_in
from npumake.data.photos import preprocess, read_photo
from npumake.data.samples import naming
from npumake.errors import ConfigError
from npumake.numerics import Array
from npumake.toolchains.mobilint.option_values import document_of
from npumake.toolchains.mobilint.preprocessing import own_step, step_problems

ORDER, STEPS = "Pre-Order", "Pre-processing"


def _keys(required: tuple[str, ...] = (), /, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_OWN = "compile.schema.json#/$defs/"
_PIXELS = {"minimum": 1, "maximum": 16384}
_SIZE = {"type": ["integer", "array"], **_PIXELS, "minItems": 2, "maxItems": 2, "items": {"$ref": f"{_OWN}size"}}
_FLAG = {"type": "boolean"}
_RESIZE = _keys(("size",), size=_SIZE, interpolation={"$ref": f"{_OWN}interpolation"})
_CONSTANTS = {name: {"$ref": f"{_OWN}normalize/properties/{name}"} for name in ("mean", "std")}
_STEPS = {
    "Resize": _RESIZE,
    "ResizeTorch": _RESIZE,
    "CenterCrop": _keys(("size",), size=_SIZE),
    "Normalize": _keys(to_float_div255=_FLAG, to_float=_FLAG, **_CONSTANTS),
    "SetOrder": _keys(("shape",), shape={"enum": ["HWC", "CHW"]}),
}
_SCHEMA = _keys(
    (ORDER, STEPS),
    Datatype={"enum": ["Image"]},
    GetImage=_keys(to_float32=_FLAG, channel_order={"enum": ["RGB", "BGR"]}),
    **{ORDER: {"type": "array", "items": {"enum": list(_STEPS)}}, STEPS: _keys(**_STEPS)},
)


def read_recipe(recipe: File | Mapping[str, Any]) -> Callable[[str], Array]:
    """It may also be a pipeline, as `PreprocessingConfig` takes it."""
    document = read_document(Path(recipe)) if isinstance(recipe, str | os.PathLike) else document_of(recipe, "args_pre")
    data, steps = document.data, list[PreprocessingStep]()
    if isinstance(data, list) or (isinstance(data, dict) and list(data) == ["pipeline"]):
        _refuse(step_problems(document, () if isinstance(data, list) else ("pipeline",)))
        steps, data = steps_from_data(map(own_step, data if isinstance(data, list) else data["pipeline"])), {}
    else:
        steps = _steps(document)
    channels_first = data.get(STEPS, {}).get("SetOrder", {}).get("shape") == "CHW"
    as_floats = data.get("GetImage", {}).get("to_float32", False)

    def prepare(path: str) -> Array:
        with naming(Path(path)):
            pixels = preprocess(read_photo(Path(path)), steps, grey=False)
        pixels = np.moveaxis(pixels, 2, 0) if channels_first else pixels
        return np.ascontiguousarray(pixels, np.float32 if as_floats else None)

    return prepare


def _steps(document: Document) -> list[PreprocessingStep]:
    _refuse(problems_in(document, (), _SCHEMA))
    order, described = document.data[ORDER], document.data[STEPS]
    remedy = f"give each step both in {ORDER} and under {STEPS}"
    _refuse([document.problem((ORDER,), f"{name} is in only one", remedy) for name in sorted({*order} ^ {*described})])
    colours = document.data.get("GetImage", {}).get("channel_order", "RGB").lower()
    return [ColorStep(colours), *(_step(name, described[name]) for name in order if name != "SetOrder")]


def _step(name: str, keys: dict[str, Any]) -> PreprocessingStep:
    if name == "Normalize":
        divide = 255 if keys.get("to_float_div255") or keys.get("to_float") else 1
        return NormalizeStep(divide, keys.get("mean"), keys.get("std"))
    size, interpolation = keys["size"], keys.get("interpolation")
    if name == "CenterCrop":
        return CropStep(size, size) if isinstance(size, int) else CropStep(*size)
    if isinstance(size, int):
        return ResizeStep(size, interpolation=interpolation)
    return ResizeStep(height=size[0], width=size[1], interpolation=interpolation)


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ConfigError("\n".join(problems))
