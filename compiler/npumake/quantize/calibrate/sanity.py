"""Tells of calibration samples that cannot be what the model will meet."""

from collections.abc import Sequence

import numpy as np

from npumake.config.preprocessing import AudioStep, NormalizeStep, PreprocessingStep, TokenizeStep, steps_of_kind
from npumake.data.samples import Prepared
from npumake.errors import ConfigError, NpumakeError, warn

DARK_LEVEL = 24
FEWEST_SAMPLES = 4
LARGEST_UNIT_MEAN = 2
GROSS_RATIO = 50
"""Spans that differ so much come from a division by 255 too many or too few."""
_USE_REAL = "ranges will not fit real inputs: calibrate on samples like those in use"

Range = tuple[float, float]


class SanityCheck:
    def __init__(self, steps: Sequence[PreprocessingStep]) -> None:
        self._steps = [step for step in steps if not isinstance(step, AudioStep | TokenizeStep)]
        self._normalizing = steps_of_kind(NormalizeStep, steps)
        self._count = 0
        self._brightest: float | None = None
        self._photo_ranges: dict[str, Range] = {}
        self._array_ranges: dict[str, Range] = {}

    def add(self, prepared: Prepared) -> None:
        self._count += 1
        ranges = self._array_ranges if prepared.brightness is None else self._photo_ranges
        if prepared.brightness is not None:
            self._brightest = max(self._brightest or 0, prepared.brightness)
        for name, values in prepared.tensors.items():
            if values.dtype.kind == "f" and values.size:
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, float(values.min())), max(high, float(values.max()))

    def report(self, also_evaluated: bool) -> None:
        """Warn, or raise an error where no gate could tell. `also_evaluated` says that evaluation draws on them too."""
        ranges = [*self._photo_ranges.values(), *self._array_ranges.values()]
        if self._brightest is not None and self._brightest < DARK_LEVEL:
            level = f"{self._brightest:.0f} of 255"
            warn(f"the calibration photos are all near-black (none is brighter than {level})\n  {_USE_REAL}")
        elif ranges and all(low == high for low, high in ranges):
            warn(f"the calibration samples all hold one and the same value\n  {_USE_REAL}")
        if self._count < FEWEST_SAMPLES:
            few = "is only 1 calibration sample" if self._count == 1 else f"are only {self._count} calibration samples"
            warn(f"there {few}, so ranges will clip other inputs\n  give some dozens")
        if self._photo_ranges and self._normalizing:
            _check_normalizing(self._normalizing)
        if self._array_ranges and self._steps:
            _check_arrays(list(self._array_ranges.values()), self._normalizing, also_evaluated)


def _check_normalizing(steps: Sequence[NormalizeStep]) -> None:
    black, white = _black_and_white(steps)
    if 0.05 < white - black < 512 and abs(black) <= 2 * (white - black):
        return
    message = (
        f"the normalize step takes black to {black:.4g} and white to {white:.4g}, which seems to be the wrong "
        "range\n  a mean and std for pixels from 0 to 1 need  divide: 255,  and those for 0 to 255 need none"
    )
    # Evaluation samples go through the same steps, so no gate could catch these two slips.
    if not any(step.divide for step in steps) and white - black >= 512:
        raise ConfigError(f"{message}; if this range is meant, write  divide: 1")
    if any(divide >= 255 and np.mean(mean) > LARGEST_UNIT_MEAN for divide, mean, _ in (s.constants for s in steps)):
        raise ConfigError(f"{message}; if this range is meant, multiply mean and std by divide, and remove it")
    warn(message)


def _check_arrays(ranges: Sequence[Range], steps: Sequence[NormalizeStep], also_evaluated: bool) -> None:
    """Prepared arrays should fill a fair part of what the steps would give, and little beyond it."""
    black, white = _black_and_white(steps)
    span = white - black
    if any(black - span / 2 <= low and high <= white + span / 2 and high - low > span / 20 for low, high in ranges):
        warn("preprocessing applies to photos and uint8 pixels; the other arrays are taken as they are")
        return
    message = (
        f"the calibration arrays range from {ranges[0][0]:.4g} to {ranges[0][1]:.4g}, but the declared "
        f"preprocessing gives {black:.4g} to {white:.4g}: they seem to be in the wrong range\n"
        "  save them preprocessed, or as uint8 pixels; or correct compile.preprocessing"
    )
    if also_evaluated and not any(1 / GROSS_RATIO < (high - low) / span < GROSS_RATIO for low, high in ranges):
        raise NpumakeError(message)
    warn(message)


def _black_and_white(steps: Sequence[NormalizeStep]) -> Range:
    """The values to which the normalize steps take black and white, in an average channel."""
    ends = np.array([0.0, 255.0])
    for divide, mean, std in (step.constants for step in steps):
        ends = (ends / divide - np.mean(mean)) / np.mean(std)
    return float(ends[0]), float(ends[1])
