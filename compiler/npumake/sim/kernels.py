"""The simulator's inner loops, compiled by numba and cached on disk. Arrays are contiguous."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from npumake.numerics import (
    LOGIT_BITS,
    NORMALIZED_BITS,
    PROBABILITY_BITS,
    SLOPE_BITS,
    TABLE_END,
    TABLE_FRACTION_BITS,
    Array,
)

Geometry = tuple[int, int, int, int, int, int, int, int]
"""A window's kernel, stride, dilation and pad, each as height and width."""


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    return cast("Callable[..., None]", cast(Any, numba.njit)(cache=True, nogil=True)(function))


@_compiled
def gather_patches(x: Array, zero: Array, geometry: Geometry, height: int, width: int, patches: Array) -> None:
    """Writes a row for each output pixel: its window of x less the zero point, with 0 for padding."""
    rows, columns, stride_y, stride_x, dilation_y, dilation_x, top, left = geometry
    depth = x.shape[3]
    pixel = 0
    for n in range(x.shape[0]):
        for i in range(height):
            for j in range(width):
                for a in range(rows):
                    row = i * stride_y + a * dilation_y - top
                    for b in range(columns):
                        column = j * stride_x + b * dilation_x - left
                        start = (a * columns + b) * depth
                        run = patches[pixel, start : start + depth]
                        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
                            source = x[n, row, column]
                            for c in range(depth):
                                run[c] = np.int32(source[c]) - np.int32(zero[c])
                        else:
                            run[:] = 0
                pixel += 1


@_compiled
def slide(x: Array, zero: Array, weights: Array, geometry: Geometry, largest: bool, result: Array) -> None:
    """Per channel, the weighted sum or the largest of x less its zero point, over the window less padding."""
    rows, columns, stride_y, stride_x, dilation_y, dilation_x, top, left = geometry
    for n in range(result.shape[0]):
        for i in range(result.shape[1]):
            for j in range(result.shape[2]):
                total = result[n, i, j]
                total[:] = -(1 << 16) if largest else 0
                for a in range(rows):
                    row = i * stride_y + a * dilation_y - top
                    for b in range(columns):
                        column = j * stride_x + b * dilation_x - left
                        if not (0 <= row < x.shape[1] and 0 <= column < x.shape[2]):
                            continue
                        source = x[n, row, column]
                        if largest:
                            for c in range(len(total)):
                                total[c] = max(total[c], np.int32(source[c] - zero[c]))
                        else:
                            tap = weights[a, b]
                            for c in range(len(total)):
                                total[c] += np.int32(source[c] - zero[c]) * np.int32(tap[c])


@_compiled
def narrow(partial: Array, addend: Array, offset: Array, fields: Array, y: Array) -> None:
    """The output stage. `partial` is [part, pixel, channel], whose parts sum to the accumulator."""
    multiplier, addend_multiplier, slope, zero_point, low, high, shift = fields
    channels = y.shape[1]
    bent = (slope != 1 << SLOPE_BITS).any()
    half = (np.int64(1) << shift.astype(np.int64)) >> 1
    wide = np.empty(channels, np.int64)
    for pixel in range(y.shape[0]):
        for c in range(channels):
            wide[c] = np.int64(partial[0, pixel, c])
        for part in range(1, partial.shape[0]):
            for c in range(channels):
                wide[c] += np.int64(partial[part, pixel, c])
        for c in range(channels):
            wide[c] = wide[c] * multiplier[c] + offset[c]
        if len(addend):
            for c in range(channels):
                wide[c] += np.int64(addend[pixel, c]) * addend_multiplier[c]
        if bent:
            for c in range(channels):
                if wide[c] < 0 and slope[c] != 1 << SLOPE_BITS:
                    wide[c] = (wide[c] >> SLOPE_BITS) * slope[c]
        for c in range(channels):
            y[pixel, c] = min(max(((wide[c] + half[c]) >> shift[c]) + zero_point[c], low[c]), high[c])


@_compiled
def look_up(positions: Array, table: Array, result: Array) -> None:
    """Leaves in `positions` how far each lies past the table's end."""
    for i in range(len(positions)):
        position = min(max(positions[i], -TABLE_END - 1), TABLE_END) + (1 << 15)
        positions[i] = max(positions[i] - TABLE_END, 0)
        index, fraction = position >> TABLE_FRACTION_BITS, position & (1 << TABLE_FRACTION_BITS) - 1
        base = np.int32(table[index])
        result[i] = (base << TABLE_FRACTION_BITS) + (np.int32(table[index + 1]) - base) * fraction


@_compiled
def softmax(rows: Array, halving: Array) -> None:
    for row in rows:
        largest, total = np.int64(row.max()), 0
        for c in range(len(row)):
            distance = largest - row[c]
            index, fraction = (distance & 0xFFFF) >> TABLE_FRACTION_BITS, distance & (1 << TABLE_FRACTION_BITS) - 1
            power = (halving[index] << TABLE_FRACTION_BITS) + (halving[index + 1] - halving[index]) * fraction
            row[c] = power >> min(distance >> LOGIT_BITS, 31)
            total += row[c]
        reciprocal = (1 << 30 + PROBABILITY_BITS) // total
        for c in range(len(row)):
            row[c] = row[c] * reciprocal >> 30


@_compiled
def normalize(rows: Array, epsilon: int, centred: bool) -> None:
    count = rows.shape[1]
    for row in rows:
        mean, squares = (row.sum() + count // 2) // count if centred else 0, 0
        for c in range(count):
            squares += (row[c] - mean) * (row[c] - mean)
        scaled = max(squares // count + epsilon, 1) << 14
        root = np.int64(np.sqrt(scaled))
        if root * root > scaled:  # A float's root may be 1 off.
            root -= 1
        elif (root + 1) * (root + 1) <= scaled:
            root += 1
        reciprocal = (1 << 37 + NORMALIZED_BITS) // root
        for c in range(count):
            row[c] = ((row[c] - mean) * reciprocal + (1 << 29)) >> 30
