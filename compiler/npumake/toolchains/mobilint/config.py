"""The config that the vendor's own compiler gets for a manifest's settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake.config.document import merged
from npumake.config.preprocessing import NormalizeStep, StepData, fused_step
from npumake.config.settings import Settings, changed_settings
from npumake.toolchains.mobilint.option_values import GROUPS, nested
from npumake.toolchains.mobilint.options import OWN
from npumake.toolchains.mobilint.spelling import vendor_options

_PRESET_OPTIONS: dict[str, dict[str, int]] = {
    **{
        name: {"calibration.mode": 1, "calibration.output": 0}
        for name in ("classification", "classification_torchvision")
    },
    **{name: {"calibration.mode": 1, "calibration.output": 1} for name in ("detection", "yolo_640", "yolo_1280")},
    "vision_transformer": {"calibration.mode": 0, "calibration.method": 1},
}
"""What the vendor's presets set beyond npumake's presets of the same names."""


def vendor_config(
    settings: Settings, extra: Mapping[str, Any], preset: str | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The vendor's config, and the settings that it cannot hold. `extra` is in the vendor's words, and passes as is.

    The samples come prepared, so of the preprocessing only a fused step is left.
    """
    own = changed_settings(settings) | {"cpu_offload": settings.cpu_offload}
    # The samples come prepared and, with the offload off, the model comes cut to the body that the settings ask for.
    done = ("preprocessing", "tokenizer", "sample_layout", "device", *(() if settings.cpu_offload else ("body",)))
    own = {key: value for key, value in own.items() if key not in done}
    own |= {"preprocessing": [_in_units(fused)]} if (fused := fused_step(settings.preprocessing)) else {}
    values: dict[str, Any] = {"device": settings.device, **_PRESET_OPTIONS.get(preset or "", {})}  # Its default is gpu.
    values |= {key: entry.value for key, entry in vendor_options(own, "").items()}
    withheld = [f"{section}.{key}" for section, keys in values.pop(OWN, {}).items() for key in keys]
    # The vendor knows layers by names of its own, and drops one spelling of a section where a file has both.
    if any(key.startswith("bit.layerOverrides") for key in values):
        withheld.append("quantization.overrides by name")
    config = nested({key: value for key, value in values.items() if not key.startswith("bit.layerOverrides")})
    for key, value in extra.items():
        config = merged(config, value if key in GROUPS and isinstance(value, dict) else {key: value})
    return config, withheld


def _in_units(step: NormalizeStep) -> StepData:
    """The same step with pixels divided by 255, which is the one form that the vendor's manual shows."""
    divide, *constants = step.constants
    mean, std = (np.ravel(each) * (divide / 255) for each in constants)
    plain = {"op": "normalize", "divide": 255, "fuse": step.fuse}
    return plain | ({"mean": mean.tolist(), "std": std.tolist()} if mean.any() or (std != 1).any() else {})
