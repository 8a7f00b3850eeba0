"""Fits array samples to a model's input. Axes are moved or added, never merely reshaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.graph.model import Graph, Shape, Tensor
from npumake.lowering.axes import axis_as_read
from npumake.lowering.encodings import port_encoding
from npumake.lowering.network.encoding import Encoding
from npumake.numerics import Array

MOST_FAR_OUTSIDE = 0.25
"""The share of a sample's values that may be outliers, far outside the range of a quantized input."""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[np.generic]
    shape: Shape
    channels_last: bool
    """For an image: whether the model reads its last axis as the channel."""
    encoding: Encoding | None = None
    """For an already quantized model's integer input: what the integers stand for."""
    is_signal: bool = False
    """Whether it is [batch, channel, time] for a 1-D convolution. Its samples may then be [time, channel]."""

    @property
    def channels(self) -> int:
        return self.shape[-1 if self.channels_last else -3] if len(self.shape) >= 3 else 1

    @property
    def has_layout(self) -> bool:
        """Whether the input's HWC and CHW layouts differ."""
        return self.channels > 1 if len(self.shape) == 4 else len(self.shape) == 3 and self.channels == 3

    def __str__(self) -> str:
        return f'the input "{self.name}" is {list(self.shape)}'


def input_of(graph: Graph, tensor: Tensor) -> Input:
    """Describe a graph input. If only one end of an image's shape could be colours, that decides its layout."""
    shape = tensor.shape
    channels_last = axis_as_read(graph, tensor) == len(shape) - 1
    if len(shape) == 3 or (len(shape) == 4 and shape[3] == 3 and min(shape[1:3]) > 16):
        channels_last = shape[-1] < shape[-3]
    is_signal = len(shape) == 3 and axis_as_read(graph, tensor) == 1
    return Input(tensor.name, np.dtype(tensor.dtype), shape, channels_last, port_encoding(graph, tensor), is_signal)


def stacked(array: Array, wanted: Input, layout: str) -> Array:
    """Return the samples in `array` along a first axis. It holds several if its batch is longer than the input's."""
    if _fitted(array, wanted, layout) is not None:
        return array[None]
    # Grey images may be stacked without their channel axis, unless they are few enough to be one image's colours.
    has_batch_axis = array.ndim >= max(len(wanted.shape), 1) or (array.ndim == 3 and len(array) > 4)
    if has_batch_axis and len(array) and _fitted(array[0], wanted, layout) is not None:
        return array
    order = "" if layout == "auto" else f" and sample_layout is {layout}"
    raise NpumakeError(
        f"has the shape {list(array.shape)}, but {wanted}{order}\n"
        "  save it in that shape; for an image, HWC or CHW with or without the batch axis will do"
    )


def stacked_steps(arrays: Mapping[str, Array], inputs: Sequence[Input], layout: str) -> dict[str, Array]:
    """Return one sequence's arrays with its steps along a first axis. An array of a single step holds for all."""
    stacks = {each.name: _steps(arrays[each.name], each, layout) for each in inputs}
    count = max(map(len, stacks.values()))
    if any(len(stack) not in (1, count) for stack in stacks.values()):
        counts = listing(f'{len(stack)} for "{name}"' for name, stack in stacks.items())
        raise NpumakeError(f"holds unequal counts of steps: {counts}\n  give every input as many, or one for all steps")
    return {name: np.broadcast_to(stack, (count, *stack.shape[1:])) for name, stack in stacks.items()}


def _steps(array: Array, wanted: Input, layout: str) -> Array:
    """The steps lie along the first axis that is longer than 1, so a batch axis may come before them."""
    if _fitted(array, wanted, layout) is not None:
        return array[None]
    steps = array
    while steps.ndim > 1 and len(steps) == 1:
        steps = steps[0]
    if steps.ndim and len(steps) and _fitted(steps[0], wanted, layout) is not None:
        return steps
    raise NpumakeError(
        f"has the shape {list(array.shape)}, which is not one sequence of steps where {wanted}\n"
        f"  save each sequence in a file of its own, as [{', '.join(map(str, ['STEPS', *wanted.shape]))}]"
    )


def conformed(array: Array, wanted: Input, layout: str) -> Array:
    """Convert one sample to the input's shape and type."""
    fitted = _fitted(array, wanted, layout)
    if fitted is None:
        raise NpumakeError(
            f"has the shape {list(array.shape)} once prepared, but {wanted}\n  have the preprocessing "
            "give that size, as in  [{op: resize, height: H, width: W}, {op: normalize, divide: 255}]"
        )
    if fitted.dtype.kind not in "fiub":
        raise NpumakeError(f"holds {fitted.dtype} values, not numbers\n  save it as {wanted.dtype}")
    if wanted.encoding and fitted.dtype.kind == "f" and np.isfinite(fitted).all():
        fitted = _quantized(fitted, wanted, wanted.encoding)
    with np.errstate(all="ignore"):
        cast = np.array(fitted, wanted.dtype, order="C")
    if not np.isfinite(fitted).all() or not np.isfinite(cast).all():
        what = "NaN" if np.isnan(fitted).any() else f"values that are infinite as {wanted.dtype}"
        raise NpumakeError(f'holds {what} for the input "{wanted.name}"\n  replace or remove it')
    if wanted.dtype.kind != "f" and (cast != fitted).any():
        raise NpumakeError(f'holds values that the {wanted.dtype} input "{wanted.name}" cannot take\n  round them')
    return cast


def _quantized(real: Array, wanted: Input, encoding: Encoding) -> Array:
    low, high = encoding.span
    far = np.mean(np.maximum(low - real, real - high) > (high - low) / 8)
    problem = f'the input "{wanted.name}" stands for {low:.4g} to {high:.4g}, but'
    remedy = "floats and normalized photos are quantized for it, so prepare them as for the float model"
    if far > MOST_FAR_OUTSIDE:  # The source model would be given the same clipped values, so no gate could tell.
        raise NpumakeError(f"{problem} {far:.0%} of the sample's values go far past\n  {remedy}")
    if far:
        warn(f"{problem} the samples go far past\n  {remedy}")
    return encoding.stored(real, wanted.dtype)


def pixel_stack(array: Array, layout: str) -> Array:
    """Lay out bytes that stand for photos of any size as [sample, height, width, channel]."""
    stack = array[None] if array.ndim == 3 else array
    orders = [
        order
        for order, axis in (("hwc", 3), ("chw", 1))
        if layout in ("auto", order) and stack.ndim == 4 and stack.shape[axis] in (1, 3, 4)
    ]
    if len(orders) > 1:
        raise _ambiguous_layout(array)
    if array.size and orders:
        return stack if orders == ["hwc"] else np.moveaxis(stack, 1, 3)
    if array.size and (array.ndim == 2 or (array.ndim == 3 and layout == "auto")):
        return array.reshape(-1, *array.shape[-2:], 1)
    raise NpumakeError(
        f"holds bytes of the shape {list(array.shape)}, which is no photo with sample_layout {layout}\n"
        "  save pixels with 1, 3 or 4 channels"
    )


def _ambiguous_layout(array: Array) -> ConfigError:
    return ConfigError(
        f"has the shape {list(array.shape)}, which could be HWC or CHW\n"
        "  say which:  compile: {sample_layout: hwc}  or  chw"
    )


def _fitted(array: Array, wanted: Input, layout: str) -> Array | None:
    """Reach the input's shape by moving the channel axis and adding or dropping axes of size 1, or return None."""
    if wanted.has_layout and array.ndim >= 3 and (layout != "auto" or array.shape != wanted.shape):
        image = _fitted_image(array, wanted, ("hwc", "chw") if layout == "auto" else (layout,))
        if image is not None or layout != "auto":
            return image
    if wanted.is_signal and array.shape[-2:] == wanted.shape[:0:-1] != wanted.shape[1:]:
        array = array.swapaxes(-1, -2)
    return array.reshape(wanted.shape) if _long_axes(array.shape) == _long_axes(wanted.shape) else None


def _fitted_image(array: Array, wanted: Input, orders: Sequence[str]) -> Array | None:
    """Fit an image to the input's shape, repeating it to fill a fixed batch."""
    if _long_axes(array.shape[:-3]) not in ([], _long_axes(wanted.shape[:-3])):
        return None
    moved = [_in_model_order(array, order, wanted) for order in orders]
    fitting = [each for each in moved if each.shape[-3:] == wanted.shape[-3:]]
    if len(fitting) > 1:
        raise _ambiguous_layout(array)
    batch = (-1,) * (len(wanted.shape) - 3)
    return np.broadcast_to(fitting[0].reshape(batch + wanted.shape[-3:]), wanted.shape) if fitting else None


def _in_model_order(array: Array, order: str, wanted: Input) -> Array:
    return np.moveaxis(array, -1 if order == "hwc" else -3, -1 if wanted.channels_last else -3)


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
