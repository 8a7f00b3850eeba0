"""The inputs that a fused normalize step lets a package take as bytes."""

from collections.abc import Sequence

import numpy as np

from npumake.config.preprocessing import NormalizeStep, PreprocessingStep, fused_step
from npumake.data.arrays import Input
from npumake.errors import ConfigError, suggestion
from npumake.lowering.network.pixels import Pixels
from npumake.numerics import Array


def pixel_inputs(inputs: Sequence[Input], steps: Sequence[PreprocessingStep]) -> dict[str, Pixels]:
    if not (step := fused_step(steps)):
        return {}
    floats = {each.name: each for each in inputs if each.dtype == np.float32 and each.shape}
    names = step.fuse if isinstance(step.fuse, list) else list(floats)
    if problems := [
        f'"{n}" is no float32 input of the model\n  {suggestion(n, floats)}' for n in names if n not in floats
    ]:
        raise ConfigError("\n".join(f"uint8 input: {problem}" for problem in problems))
    return {name: _pixels(floats[name], step) for name in names}


def are_bytes(array: Array) -> bool:
    """Whether an array holds raw pixels, even as floats: whole numbers up to 255, and not only 0 and 1."""
    if array.dtype == np.uint8 or array.dtype.kind not in "fiu" or not array.size:
        return bool(array.dtype == np.uint8)
    return bool(array.min() >= 0 and 1 < array.max() <= 255 and (array == np.rint(array)).all())


def _pixels(wanted: Input, step: NormalizeStep) -> Pixels:
    divide, mean, std = map(np.ravel, step.constants)
    if not {mean.size, std.size} <= {1, wanted.channels}:
        raise ConfigError(
            f"the normalize step has {mean.size} mean and {std.size} std value(s), but {wanted}\n"
            "  give one value, or one for each channel; or name the inputs that are uint8"
        )
    rank = len(wanted.shape)
    scale, zero = np.broadcast_arrays(1 / (divide * std), mean * divide.astype(float))
    return Pixels(rank - 1 if wanted.channels_last or rank < 3 else rank - 3, scale.tolist(), zero.tolist())
