"""The compute engine: one instruction's arithmetic, on its operands in SRAM."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake import numerics
from npumake.numerics import RESCALE, Array, Window
from npumake.sim import kernels

EXACT_FLOAT32_TERMS = 512
"""A 9-bit by 8-bit product is under 2**15, so float32 BLAS adds this many of them exactly, in any order."""

Operands = Mapping[str, Array]
_FIELDS = ("multiplier", "addend_multiplier", "slope", "zero_point", "low", "high", "shift")
_SMALL = ("x_zero", "w_zero", "rescale", "align", "table", "epsilon")
_NO_ADDEND = np.empty((0, 0), np.int8)
_ELEMENTWISE = {"MULTIPLY": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}


class ComputeEngine:
    def __init__(self) -> None:
        self._scratch: dict[str, Array] = {}

    def execute(self, name: str, operands: Operands, window: Window) -> None:
        """Operands may have any strides and may overlap: all are read before y is written."""
        y = operands["y"]
        dense = {role: np.ascontiguousarray(operands[role]) for role in _SMALL if role in operands}
        result = self._array("result", y.shape, y.dtype.type)
        self._execute(name, {**operands, **dense, "y": result}, window)
        y[...] = result

    def _execute(self, name: str, operands: Operands, window: Window) -> None:
        y = operands["y"].reshape(-1, operands["y"].shape[3])
        partial = self._accumulate(name, operands, window).reshape(-1, *y.shape)
        addend = np.ascontiguousarray(operands["addend"]).reshape(y.shape) if "addend" in operands else _NO_ADDEND
        records = operands["rescale"].view(RESCALE)[0, :, :, 0]
        if "table" not in operands:
            _narrow(partial, addend, records[:, 0], y)
            return
        positions, values = (
            self._array("positions", y.shape, np.int32),
            self._array("values", y.shape, np.int32),
        )
        _narrow(partial, addend, records[:, 0], positions)
        kernels.look_up(positions.reshape(-1), operands["table"].reshape(-1), values.reshape(-1))
        _narrow(values[None], positions, records[:, 1], y)

    def _accumulate(self, name: str, operands: Operands, window: Window) -> Array:
        """The accumulators, perhaps as several parts to be added."""
        match name:
            case "CONV":
                return self._convolve(operands, window)
            case "CONV4":
                weights = numerics.unpack(operands["w"], operands["x"].shape[3])
                return self._convolve({**operands, "w": weights}, window)
            case "DEPTHWISE" | "MAXPOOL" | "SUMPOOL":
                return self._slide(operands, window, largest=name == "MAXPOOL")
            case "MEANPOOL":
                return numerics.mean(self._slide(operands, window).astype(np.int64), _covered(operands, window))
            case "MATMUL":
                x, w = (_centred(operands, role, np.float64) for role in ("x", "w"))
                return np.asarray(x @ w.swapaxes(2, 3))
            case "SOFTMAX" | "LAYERNORM" | "RMSNORM":
                return self._over_rows(name, operands)
            case "RESCALE":
                return _centred(operands, "x", np.int32)
            case _:
                x, w = (_centred(operands, role, np.int64) for role in ("x", "w"))
                return np.asarray(_ELEMENTWISE[name](x, w, out=x))

    def _convolve(self, operands: Operands, window: Window) -> Array:
        x, w, (batch, height, width, channels) = operands["x"], operands["w"], operands["y"].shape
        depth, pixels = w[0].size, batch * height * width
        narrow = x.itemsize == w.itemsize == 1
        kind = np.float32 if narrow else np.float64
        patches = self._array("patches", (pixels, depth), kind)
        zero = operands["x_zero"].reshape(-1)
        kernels.gather_patches(np.ascontiguousarray(x), zero, _geometry(window), height, width, patches)

        parts = math.ceil(depth / EXACT_FLOAT32_TERMS) if narrow else 1
        partial = self._array("partial", (parts, pixels, channels), kind)
        for part in range(parts):
            terms = slice(part * depth // parts, (part + 1) * depth // parts)
            weights = self._array("weights", (channels, terms.stop - terms.start), kind)
            weights[...] = w.reshape(channels, depth)[:, terms]
            np.matmul(patches[:, terms], weights.T, out=partial[part])
        return partial

    def _slide(self, operands: Operands, window: Window, *, largest: bool = False) -> Array:
        x = np.ascontiguousarray(operands["x"])
        w = operands["w"][0] if "w" in operands else np.ones((*window.kernel, x.shape[3]), np.int8)
        fits = largest or math.prod(window.kernel) << 8 * (x.itemsize + w.itemsize) < 1 << 32
        result = self._array("partial", operands["y"].shape, np.int32 if fits else np.int64)
        kernels.slide(x, operands["x_zero"].reshape(-1), w, _geometry(window), largest, result)
        return result

    def _over_rows(self, name: str, operands: Operands) -> Array:
        x = _centred(operands, "x", np.int32).reshape(-1, operands["x"].shape[3])
        mask = np.ascontiguousarray(operands["mask"]).reshape(x.shape) if "mask" in operands else _NO_ADDEND
        rows = self._array("partial", x.shape, np.int32)
        _narrow(x[None], mask, operands["align"].view(RESCALE)[0, :, 0, 0], rows)
        if name == "SOFTMAX":
            if len(mask):
                np.copyto(rows, numerics.LOWEST_LOGIT, where=mask == numerics.MASKED)
            kernels.softmax(rows, numerics.HALVING)
        else:
            kernels.normalize(rows, operands["epsilon"].view("<i8").item(), name == "LAYERNORM")
        return rows

    def _array(self, name: str, shape: tuple[int, ...], kind: type[np.generic]) -> Array:
        """Scratch that is reused, because fresh pages cost more than the arithmetic on them."""
        needed = math.prod(shape) * np.dtype(kind).itemsize
        if name not in self._scratch or len(self._scratch[name]) < needed:
            self._scratch[name] = np.empty(needed, np.uint8)
        return self._scratch[name][:needed].view(kind).reshape(shape)


def _narrow(partial: Array, addend: Array, records: Array, y: Array) -> None:
    fields = tuple(records[name].astype(np.int32) for name in _FIELDS)
    kernels.narrow(partial, addend, records["offset"].copy(), fields, y)


def _centred(operands: Operands, role: str, kind: type[np.generic]) -> Array:
    result: Array = np.subtract(operands[role], operands[f"{role}_zero"], dtype=kind, order="C")
    return result


def _geometry(window: Window) -> Any:
    return (*window.kernel, *window.stride, *window.dilation, *window.pad)


def _covered(operands: Operands, window: Window) -> Array:
    """How many inputs lie under each output's window, and at least 1."""
    counts = []
    for axis in (0, 1):
        starts = np.arange(operands["y"].shape[axis + 1]) * window.stride[axis] - window.pad[axis]
        positions = starts[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]
        counts.append(((positions >= 0) & (positions < operands["x"].shape[axis + 1])).sum(1))
    return np.asarray(np.maximum(np.outer(*counts), 1))[:, :, None]
