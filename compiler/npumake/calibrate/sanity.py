"""Warns of calibration samples that cannot be what the model will meet."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from npumake.config.settings import Step
from npumake.data.photos import preprocess
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError, warn

DARK_LEVEL = 24
_USE_REAL = "ranges will not fit real inputs: calibrate on samples like those in use"


class SanityCheck:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._brightness: list[float] = []
        self._arrays = 0
        self._ranges: dict[str, tuple[float, float]] = {}

    def add(self, prepared: Prepared) -> None:
        if prepared.brightness is None:
            self._arrays += 1
        else:
            self._brightness.append(prepared.brightness)
        for name, values in prepared.tensors.items():
            if values.dtype.kind == "f" and values.size:
                low, high = self._ranges.get(name, (np.inf, -np.inf))
                self._ranges[name] = min(low, float(values.min())), max(high, float(values.max()))

    def warn(self) -> None:
        if self._brightness and max(self._brightness) < DARK_LEVEL:
            level = f"{max(self._brightness):.0f} of 255"
            warn(f"the calibration photos are all near-black (none is brighter than {level})\n  {_USE_REAL}")
        elif self._ranges and all(low == high for low, high in self._ranges.values()):
            warn(f"the calibration samples all hold one and the same value\n  {_USE_REAL}")
        elif len(self._ranges) == 1:
            self._check_range(*next(iter(self._ranges.values())))

    def _check_range(self, low: float, high: float) -> None:
        seen = f"range from {low:.4g} to {high:.4g}"
        normalizing = [step for step in self._steps if step["op"] == "normalize"]
        if self._arrays and self._steps:
            least, most = _reachable(normalizing)
            fits = least - 0.5 * (most - least) <= low and high <= most + 0.5 * (most - least)
            if fits and high - low > (most - least) / 20:
                warn("compile.preprocessing applies to photos and uint8 pixels; the other arrays are taken as they are")
            else:
                warn(
                    f"the calibration arrays {seen}, but the declared preprocessing gives {least:.4g} to {most:.4g}: "
                    "they seem to be in the wrong range\n  save them preprocessed, or as uint8 pixels"
                )
        elif self._brightness and not normalizing:
            warn(
                "the photos reach the model in the range 0 to 255\n  if it takes another, add a normalize step to "
                "compile.preprocessing; {op: normalize} alone says that this is meant"
            )
        elif self._brightness and not 0.05 < high - low < 512:
            warn(
                f"the prepared photos {seen}, which seems to be the wrong range\n"
                "  check the normalize step: a mean and std for pixels from 0 to 1 need  divide: 255"
            )


def _reachable(normalizing: Sequence[Step]) -> tuple[float, float]:
    black_and_white = Image.fromarray(np.array([[0, 255]], np.uint8)).convert("RGB")
    try:
        pixels = preprocess(black_and_white, normalizing, grey=False)
    except NpumakeError:
        return -np.inf, np.inf
    return float(pixels.min()), float(pixels.max())
