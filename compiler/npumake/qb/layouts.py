"""Between the arrays that qbruntime's users send and get, and the source model's own layout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npumake.data.byte_inputs import are_bytes
from npumake.errors import NpumakeError, listing
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.contents import Package

MOST_COLOURS = 4
_TO_HWC, _TO_CHW = (0, 2, 3, 1), (0, 3, 1, 2)

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


def listed_arrays(given: Any, names: Sequence[str]) -> list[Array]:
    """What `infer` was given, as an array for each of the inputs that have these names."""
    arrays = [np.asarray(each) for each in (given if isinstance(given, list | tuple) else [given])]
    if len(arrays) != len(names):
        quoted = listing(f'"{name}"' for name in names)
        raise NpumakeError(f"infer got {len(arrays)} array(s)\n  give a list with one for each of {quoted}")
    return arrays


class Layouts:
    """For a package whose inputs have fixed shapes."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._strides = {port.name: port.region.strides for b in package.binaries for port in b.inputs + b.outputs}
        self._image = next((each for each in package.inputs if _is_image(each)), None)
        self._inputs_last = self._image is not None and self._ends_in_channels(self._image, False)

    def _ends_in_channels(self, tensor: TensorType, otherwise: bool) -> bool:
        """Whether an image's channels are last: by an input's count of colours, or else by the NPU's strides."""
        _, first, _, last = _shape(tensor)
        if tensor in self._package.inputs and (first <= MOST_COLOURS) != (last <= MOST_COLOURS):
            return last <= MOST_COLOURS
        strides = self._strides.get(tensor.name)
        return otherwise if strides is None or min(first, last) == 1 else abs(strides[3]) < abs(strides[1])

    def _is_hwc(self, tensor: TensorType) -> bool:
        return self._ends_in_channels(tensor, self._inputs_last)

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [self._usual_shape(each) for each in self._package.inputs]

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [self._usual_shape(each) for each in self._package.outputs]

    def _usual_shape(self, tensor: TensorType) -> tuple[int, ...]:
        shape = _shape(tensor)
        if not (self._image and _is_image(tensor)):
            return shape
        shape = shape if self._is_hwc(tensor) else tuple(shape[axis] for axis in _TO_HWC)
        return shape[1:] if shape[0] == 1 else shape

    def infer(self, run: Run, given: Any) -> list[Array]:
        wanted = self._package.inputs
        arrays = listed_arrays(given, [each.name for each in wanted])
        fitted = {each.name: self._fitted(self._typed(a, each), each) for a, each in zip(arrays, wanted, strict=True)}
        if len({len(stack) for stack, _ in fitted.values()}) > 1:
            raise NpumakeError("the inputs hold unequal counts of samples\n  give every input as many")
        rows = zip(*(stack for stack, _ in fitted.values()), strict=True)
        results = [run(dict(zip(fitted, row, strict=True))) for row in rows]
        outputs = []
        for each in self._package.outputs:
            parts = [result[each.name] for result in results]
            array = parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])
            if self._image and _is_image(each):
                if (as_hwc := fitted[self._image.name][1]) != self._is_hwc(each):
                    array = array.transpose(_TO_HWC if as_hwc else _TO_CHW)
                array = array[0] if arrays[wanted.index(self._image)].ndim < 4 and len(array) == 1 else array
            outputs.append(np.array(array, np.float32, order="C"))
        return outputs

    def _typed(self, array: Array, wanted: TensorType) -> Array:
        """Convert a pixel input to uint8. Floats that are not whole bytes are refused, as they may be normalized."""
        if wanted.name not in self._package.pixel_inputs or array.dtype == np.uint8:
            return array
        if array.any() and not are_bytes(array):
            raise NpumakeError(
                f'the input "{wanted.name}" is {array.dtype}, but the package was compiled with uint8 input\n'
                "  give the uint8 pixels, not divided or normalized"
            )
        return array.astype(np.uint8)

    def _fitted(self, array: Array, wanted: TensorType) -> tuple[Array, bool]:
        """A stack of samples in the input's own shape, and whether they came as HWC, which wins where both fit."""
        shape, strides = _shape(wanted), self._strides.get(wanted.name)
        is_signal = strides is not None and len(strides) == 3 and abs(strides[1]) < abs(strides[2])
        if is_signal and array.shape[-2:] == shape[:0:-1] != shape[1:]:
            array = array.swapaxes(-1, -2)  # From [time, channel], for a 1-D convolution.
        if _is_image(wanted) and 2 <= array.ndim <= 4:
            batch = array.reshape((1,) * (4 - array.ndim) + array.shape) if array.ndim > 2 else array[None, :, :, None]
            for as_hwc in (True, False):
                moved = batch if as_hwc == self._is_hwc(wanted) else batch.transpose(_TO_CHW if as_hwc else _TO_HWC)
                if moved.shape[1:] == shape[1:] and moved.size and len(moved) % shape[0] == 0:
                    return moved.reshape(-1, *shape), as_hwc
        elif _long_axes(array.shape) == _long_axes(shape):
            return array.reshape(1, *shape), False
        elif array.size and _long_axes(array.shape[1:]) == _long_axes(shape):
            return array.reshape(-1, *shape), False
        how = ", as HWC or CHW; the application resizes and crops" if _is_image(wanted) else ""
        usual = list(self._usual_shape(wanted))
        raise NpumakeError(f'the input "{wanted.name}" has the shape {list(array.shape)}\n  give {usual}{how}')


def _shape(tensor: TensorType) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in ([None] if tensor.shape is None else tensor.shape))


def _is_image(tensor: TensorType) -> bool:
    return len(tensor.shape or ()) == 4


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
