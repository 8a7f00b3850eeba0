"""The vendor's preprocessing pipeline and uint8 input, to npumake's steps and back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from npumake.config.document import Document, KeyPath
from npumake.config.preprocessing import StepData
from npumake.config.schema import problems_in
from npumake.errors import ConfigError, warn

_OPS = {"resize": "resize", "centerCrop": "crop", "letterbox": "letterbox", "colorConvert": "color"} | {
    "normalize": "normalize"
}
_KEYS = {"mode": "interpolation", "padValue": "pad_value", "fuseIntoFirstLayer": "fuse"}
_COLOUR_KEYS = ("format", "to", "order", "mode", "code", "conversion")
"""No source says which of these the vendor's colorConvert has."""
_COLOUR = r"(?i)^(color_)?((rgb|bgr|gr[ae]y)_?(2|to)_?)?(rgb|bgr|gr[ae]y)$"
_LARGEST_UNIT_MEAN = 2


def _own(op: str, *names: str) -> dict[str, Any]:
    """npumake's schemas for these keys of the vendor's."""
    return {name: {"$ref": f"compile.schema.json#/$defs/{op}/properties/{_KEYS.get(name, name)}"} for name in names}


_SIZED = {"required": ["height", "width"]}
_FLAGS = {name: {"type": "boolean"} for name in ("scaleToUint8", "fuseIntoFirstLayer")}
_RESAMPLING = {name: {"type": "boolean"} for name in ("antialias", "alignCorners")}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "resize": {
        "properties": _own("resize", "size", "height", "width", "mode") | _RESAMPLING,
        "anyOf": [{"required": ["size"]}, _SIZED],
        "description": "give size (of the short side), or height and width",
    },
    "centerCrop": {"properties": _own("crop", "height", "width"), **_SIZED},
    "letterbox": {"properties": _own("letterbox", "height", "width", "padValue", "mode", "align"), **_SIZED},
    "colorConvert": {
        "properties": {
            key: {"type": "string", "pattern": _COLOUR, "description": "write RGB, BGR or GRAY"} for key in _COLOUR_KEYS
        },
        "minProperties": 2,
        "maxProperties": 2,
        "description": "say once which channels the model takes, as in  {op: colorConvert, format: BGR}",
    },
    "normalize": {"properties": _own("normalize", "mean", "std") | _FLAGS},
}
_STEP = {
    "type": "object",
    "required": ["op"],
    "properties": {"op": {"enum": list(_SCHEMAS), "description": f"One of {', '.join(_SCHEMAS)}"}},
    "allOf": [
        {
            "if": {"type": "object", "required": ["op"], "properties": {"op": {"const": op}}},
            "then": {**schema, "properties": {"op": True, **schema["properties"]}, "additionalProperties": False},
        }
        for op, schema in _SCHEMAS.items()
    ],
}


def step_problems(document: Document, at: KeyPath) -> list[str]:
    return problems_in(document, at, {"type": "array", "items": _STEP})


def own_step(step: Mapping[str, Any]) -> dict[str, Any]:
    if step["op"] == "colorConvert":
        found = re.match(_COLOUR, next(step[key] for key in _COLOUR_KEYS if key in step))
        assert found, "the schema admits no other"
        return {"op": "color", "order": found[5].lower().replace("grey", "gray")}
    step = _plain_resize(step) if step["op"] == "resize" else step
    own = {_KEYS.get(key, key): value for key, value in step.items()} | {"op": _OPS[step["op"]]}
    return own | ({"divide": 255} if own.pop("scaleToUint8", False) else {})


def _plain_resize(step: Mapping[str, Any]) -> dict[str, Any]:
    """A resize step that gives its size in one way, and has an interpolation in place of its two flags."""
    plain = dict(step)
    if "size" in plain and (unused := [key for key in ("height", "width") if plain.pop(key, None)]):
        warn(f"resize: {' and '.join(unused)}: not used, since size is given")
    smooths, aligns_corners = plain.pop("antialias", None), plain.pop("alignCorners", False)
    mode = plain.get("mode", "bilinear")
    if not aligns_corners and (smooths is not False or mode == "nearest"):
        return plain
    if mode != "bilinear" or smooths:
        raise ConfigError(
            f"resize: {'alignCorners' if aligns_corners else 'antialias: false'} is refused, since it is only for "
            "bilinear resizing without antialiasing\n  change the step, or calibrate on arrays that you have resized"
        )
    return plain | {"mode": "darknet" if aligns_corners else "opencv"}


def own_steps(
    pipeline: Sequence[Mapping[str, Any]], uint8: bool | None, inputs: list[str], factor: float
) -> list[StepData]:
    """Translates the vendor's pipeline into npumake's steps. `uint8` is None where the user has not said."""
    steps = [own_step(step) for step in pipeline]
    fuses = [step.pop("fuse", None) for step in steps]
    if uint8 is None and any(fuses):
        warn("fuseIntoFirstLayer: the package takes uint8 pixels, as with uint8Input.apply")
    elif uint8 is not None and (not uint8) in fuses:
        outcome = "is fused, since the input is uint8" if uint8 else "is left to the application: uint8Input is off"
        warn(f"fuseIntoFirstLayer: the normalization {outcome}")
    if not (any(fuses) if uint8 is None else uint8):
        return [*steps]
    if all(step["op"] != "normalize" for step in steps):
        steps.append({"op": "normalize"})
    last = next(step for step in reversed(steps) if step["op"] == "normalize")
    last |= {"fuse": inputs or True} | ({"divide": _divisor(last, factor)} if uint8 else {})
    return [*steps]


def _divisor(step: StepData, factor: float) -> float:
    """What pixels are divided by. Both scaleToUint8 and divisionFactor may say so, and it happens once."""
    if "divide" in step and factor != step["divide"]:
        warn(f"scaleToUint8: pixels are divided by uint8Input.divisionFactor, {factor:g}, and not by 255")
    constants = [step.get("mean", 0), step.get("std", 1)]
    largest = max(abs(n) for each in constants for n in (each if isinstance(each, list) else [each]))
    if "divide" not in step and factor == 255 and largest > _LARGEST_UNIT_MEAN:
        warn("uint8Input.divisionFactor: not used, since the normalize step's mean and std count grey levels")
        return 1
    return int(factor) if factor == int(factor) else factor


def vendor_keys(steps: Sequence[StepData]) -> dict[str, Any]:
    """The vendor's options that come nearest to these steps. The caller checks that they come to the same."""
    ops, names = ({own: vendor for vendor, own in table.items()} for table in (_OPS, _KEYS | {"format": "order"}))
    pipeline, keys = [], dict[str, Any]()
    for step in (each for each in steps if each["op"] in ops):
        spelled = {names.get(key, key): value for key, value in step.items()} | {"op": ops[step["op"]]}
        if (divide := spelled.pop("divide", 1)) == 255:
            spelled["scaleToUint8"] = True
        if fuse := step.get("fuse"):
            spelled["fuseIntoFirstLayer"] = True
            keys = {"apply": True, "inputs": [] if fuse is True else fuse, "divisionFactor": float(divide)}
        if not fuse or step.keys() & {"mean", "std"}:
            pipeline.append(spelled)
    uint8 = {f"uint8Input.{key}": value for key, value in keys.items()}
    return {"preprocessing.apply": True, "preprocessing.pipeline": pipeline, **uint8}
