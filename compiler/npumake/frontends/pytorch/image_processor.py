"""A Transformers image processor, as an input size and npumake's preprocessing steps.

Each family of processors reads the same keys in its own way, so the steps are chosen by trying them beside it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import yaml
from PIL import Image

from npumake.config.preprocessing import (
    ColorStep,
    CropStep,
    NormalizeStep,
    PreprocessingStep,
    ResizeStep,
    steps_to_data,
)
from npumake.config.settings import InputSetting
from npumake.data.photos import preprocess
from npumake.errors import NpumakeError
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.optional_libraries import naming_libraries
from npumake.frontends.source.source import Source
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.numerics import Array, sqnr_db

PIXELS = "pixel_values"
LEAST_AGREEMENT_DB = 30.0
"""Leaves room for a crop that is rounded the other way, and none for another crop or mean."""
_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def photo_defaults(source: Source, model: Any) -> tuple[dict[str, InputSetting], BundledPreprocessing | None]:
    declared_shape = source.inputs.get(PIXELS, InputSetting()).shape
    from_timm = getattr(getattr(model, "config", None), "model_type", None) == "timm_wrapper"
    if not (from_timm or any((source.path / name).exists() for name in _CONFIGS)):
        return {
            PIXELS: InputSetting(
                declared_shape or _configured_shape(getattr(model.config, "vision_config", model.config))
            )
        }, None
    with (
        reported(f"{source}: its image processor cannot be loaded", f"check its {_CONFIGS[0]}"),
        naming_libraries(source),
    ):
        # Some releases hide the package's own name for this class without torchvision, though Pillow would do.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(source.path, trust_remote_code=source.trust_remote_code)
        square, wide = _photo(480, 480), _photo(480, 720)
        processed = {photo.size: processor(photo, return_tensors="pt")[PIXELS].numpy() for photo in (square, wide)}
    shape, wide_shape = (list(each.shape) for each in processed.values())
    inputs, options = {PIXELS: InputSetting(declared_shape or shape)}, processor.to_dict()
    options = _timm_options(options["data_config"]) if from_timm else options
    photo = wide if shape == wide_shape else square
    steps = _fitting(_candidates(options, shape[-2:]), photo, processed[photo.size]) if len(shape) == 4 else None
    size = (declared_shape or shape)[-2:]
    fitted = [_for_size(step, shape[-2:], size) for step in steps or ()]
    if fitted and shape == wide_shape:
        return inputs, BundledPreprocessing(fitted)
    if not fitted:
        what, start = "no steps do what", "write its steps, starting from"
        fitted = [ResizeStep(height=size[0], width=size[-1]), _normalizing(options)]
    else:
        what, start = "a fixed input size cannot follow each photo's shape as", "to stretch photos to that size, add"
    declared = {"preprocessing": steps_to_data(fitted)}
    line = yaml.safe_dump(declared, default_flow_style=True, sort_keys=False, width=math.inf).strip()
    unmatched = f"{what} the model's {type(processor).__name__} does\n  {start}:  compile: {line}"
    return inputs, BundledPreprocessing([], unmatched=unmatched)


def _configured_shape(config: Any) -> list[int] | None:
    size = getattr(config, "image_size", None)
    return size and [1, getattr(config, "num_channels", 3), *([size] * 2 if isinstance(size, int) else size)]


def _timm_options(data: Mapping[str, Any]) -> dict[str, Any]:
    """Translate timm's data config into the options of Transformers' own processors."""
    resample = next((number for number, name in _FILTERS.items() if name == data["interpolation"]), 3)
    normalizing = {"do_normalize": True, "image_mean": data["mean"], "image_std": data["std"]}
    return {"resample": resample, "crop_pct": data["crop_pct"], **normalizing}


def _photo(height: int, width: int) -> Image.Image:
    """Make a test photo that is smooth, and different in every place and channel."""
    y, x = np.mgrid[:height, :width] / height
    planes = [np.sin(5 * x + 1), np.sin(5 * y + 2), np.sin(3 * x - 4 * y)]
    return Image.fromarray(np.rint(127.5 + 127 * np.stack(planes, 2)).astype(np.uint8))


def _candidates(options: Mapping[str, Any], size: Sequence[int]) -> Iterator[list[PreprocessingStep]]:
    height, width = size
    resize = partial(ResizeStep, interpolation=_FILTERS.get(int(options.get("resample", 2)), "bicubic"))
    crop = CropStep(height, width)
    resized = options.get("size") or {}
    edge = resized.get("shortest_edge") or resized.get("height") or min(size)
    edges = dict.fromkeys((edge, int(edge / (options.get("crop_pct") or 0.875))))
    geometries: list[list[PreprocessingStep]] = [[resize(height=height, width=width)]]
    geometries += [[resize(size=each), crop] for each in edges]
    geometries += [[resize(height=each, width=resized.get("width", edge) * each // edge), crop] for each in edges]
    normalize = _normalizing(options)
    for geometry in geometries:
        yield [*geometry, normalize]
        yield [*geometry, normalize, ColorStep("bgr")]


def _normalizing(options: Mapping[str, Any]) -> NormalizeStep:
    divide = round(1 / options.get("rescale_factor", 1 / 255), 6) if options.get("do_rescale", True) else 1
    keys = ("mean", "std") if options.get("do_normalize") else ()
    return NormalizeStep(divide, **{key: np.ravel(options[f"image_{key}"]).tolist() for key in keys})


def _fitting(
    candidates: Iterator[list[PreprocessingStep]], photo: Image.Image, expected: Array
) -> list[PreprocessingStep] | None:
    wanted, best, least = np.moveaxis(expected[0], 0, 2).astype(np.float64), None, LEAST_AGREEMENT_DB
    for steps in candidates:
        try:
            pixels = preprocess(photo, steps, grey=wanted.shape[2] == 1)
        except NpumakeError:
            continue
        if pixels.shape == wanted.shape and (db := sqnr_db(wanted.var(), np.square(wanted - pixels).mean())) > least:
            best, least = steps, db
    return best


def _for_size(step: PreprocessingStep, usual: Sequence[int], size: Sequence[int]) -> PreprocessingStep:
    """Scale a step from the model's usual input size to `size`, so that it keeps the same share of the photo."""
    down, across = size[0] / usual[0], size[-1] / usual[1]
    scales = {"height": down, "width": across, "size": max(down, across)}
    return replace(
        step, **{key: round(old * scale) for key, scale in scales.items() if (old := getattr(step, key, None))}
    )
