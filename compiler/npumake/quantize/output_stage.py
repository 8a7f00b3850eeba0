"""Encodes the way from an accumulator to a stored integer: rescale records, and tables."""

import math
from dataclasses import dataclass

import numpy as np

from npumake.errors import CompilerError
from npumake.lowering.network.layers import Function
from npumake.numerics import RESCALE, SLOPE_BITS, TABLE_END, TABLE_FRACTION_BITS, TABLE_POINTS, Array

MAX_SHIFT = 62
ACCUMULATOR_BITS = 48
MAX_POSITION = 1 << 30
_TOLERANCE = 2.0**-17


@dataclass(frozen=True)
class Sum:
    """gain * accumulator + addend_gain * addend + bias, by channel, with bounds on the two integers."""

    gain: Array
    accumulator_bound: float
    bias: Array
    addend_gain: Array | float = 0.0
    addend_bound: float = 0.0
    addend_zero: Array | int = 0


def records(
    total: Sum,
    scale: Array | float,
    zero_point: Array | int,
    low: Array | int,
    high: Array | int,
    slope: Array | None,
) -> Array:
    """Encodes a rescale for each channel, with the largest shift at which no multiplier or 64-bit sum overflows."""
    if total.accumulator_bound >= 1 << ACCUMULATOR_BITS - 1:
        raise CompilerError(f"an accumulator could pass {ACCUMULATOR_BITS} bits")
    gain, addend_gain, bias = np.broadcast_arrays(total.gain / scale, total.addend_gain / scale, total.bias / scale)
    steepest = 1.0 if slope is None else np.maximum(np.abs(slope), 1)
    bound = (
        np.abs(gain) * total.accumulator_bound + np.abs(addend_gain) * total.addend_bound + np.abs(bias)
    ) * steepest
    largest = np.maximum(np.abs(gain), np.abs(addend_gain))
    shift = np.minimum(np.minimum(30 - np.frexp(largest + 1e-300)[1], 61 - np.frexp(bound + 1e-300)[1]), MAX_SHIFT)

    result = np.zeros(len(gain), RESCALE)
    result["multiplier"] = np.rint(np.ldexp(gain, shift))
    result["addend_multiplier"] = addend_multiplier = np.rint(np.ldexp(addend_gain, shift)).astype(np.int64)
    result["offset"] = np.rint(np.ldexp(bias, shift)).astype(np.int64) - addend_multiplier * total.addend_zero
    # Below 0, one step of the accumulator is far past the output's range, so a smaller gain saturates alike.
    result["shift"] = np.maximum(shift, 0)
    result["slope"] = np.rint(np.ldexp(1.0 if slope is None else slope, SLOPE_BITS))
    result["zero_point"], result["low"], result["high"] = zero_point, low, high
    return result


@dataclass(frozen=True)
class Table:
    points: Array
    centre: float
    """The argument at position 0."""
    position_step: float
    value_centre: float
    value_step: float
    """Of the interpolated result, with its fraction bits."""
    onward_step: float
    """What the function gains for each position past the end."""


def table_for(function: Function, seen: tuple[float, float], output: tuple[float, float]) -> Table:
    """Tabulates `function` for arguments in the range `seen`, as far as its results stay in the range `output`."""

    def exact(arguments: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.clip(np.nan_to_num(function(arguments)), -1e100, 1e100))

    low, high = _, furthest = _with_headroom(function, *seen)
    low, high = _curved_part(exact, low, high, output)
    # A bend may be a point, but the way past the table's end must still be counted in positions.
    high = max(high, low + (furthest - low) * (1 << 17) / MAX_POSITION)
    if low < 0 < high:  # Many functions bend at 0, so one of the points goes there.
        step = (high - low) / (TABLE_POINTS - 2)
        low = math.floor(low / step) * step
        high = low + step * (TABLE_POINTS - 1)
    values = _least_error_points(lambda x: np.clip(exact(x), *output), low, high)
    ends = exact(np.array([high, furthest]))
    goes_on = high < furthest and np.ptp(np.clip(ends, *output)) > np.ptp(values) * _TOLERANCE
    onward = float(ends[1] - ends[0]) / (furthest - high) if goes_on else 0.0

    value_centre, value_step = (values.max() + values.min()) / 2, max(np.ptp(values), 1e-30) / (2 * TABLE_END)
    points = np.rint((values - value_centre) / value_step).astype("<i2")
    position_step = (high - low) / (1 << 16)
    value_step /= 1 << TABLE_FRACTION_BITS
    return Table(points, (low + high) / 2, position_step, value_centre, value_step, onward * position_step)


def _least_error_points(function: Function, low: float, high: float) -> Array:
    """The table's values, each moved by its chords' mean error, since chords of a curve all err one way.

    A point stays where its two chords disagree, as at a bend, and so does the one at 0.
    """
    arguments = np.linspace(low, high, 2 * TABLE_POINTS - 1)
    values, middles = function(arguments[::2]), function(arguments[1::2])
    sags = np.pad(middles - (values[:-1] + values[1:]) / 2, 1)
    agreed = np.median([sags[:-1], sags[1:], np.zeros(TABLE_POINTS)], axis=0)
    is_zero = np.abs(arguments[::2]) < (high - low) / TABLE_POINTS / 2
    return np.asarray(values + np.where(is_zero, 0, 2 / 3 * agreed))


def exponent_of(function: Function) -> float | None:
    """The p above 0 for which function(c * x) is c**p * function(x), as with a root or a square, if there is one."""
    x = np.geomspace(2.0**-20, 2.0**20, 41) * np.array([[1], [-1]])
    with np.errstate(all="ignore"):
        values = function(x)
        exponents = np.log2(values[:, 1:] / values[:, :-1])
    alike = np.isclose(exponents, exponents[0, 0]).all(1)
    negatives = alike[1] or not np.nan_to_num(values[1]).any()
    return float(exponents[0, 0]) if alike[0] and negatives and 0.1 < exponents[0, 0] < 10 else None


def _with_headroom(function: Function, low: float, high: float) -> tuple[float, float]:
    """Widens a range by half on each side, but not across 0 where the function ends or has a pole there."""
    room = max((high - low) / 2, abs(high) * 1e-3, 1e-12)
    with np.errstate(all="ignore"):
        whole = np.isfinite(function(np.array([-room, 0.0, room]))).all()
    if whole or low < 0 < high:
        return low - room, high + room
    return (low / 2, high + room) if low >= 0 else (low - room, high / 2)


def _curved_part(function: Function, low: float, high: float, output: tuple[float, float]) -> tuple[float, float]:
    """Leaves out where the function is flat at the low end, and flat or straight at the high end."""
    furthest, near = high, high - (high - low) / 32
    first, before_last, last = function(np.array([low, near, furthest]))
    for _ in range(3):  # Each pass looks closer.
        arguments = np.linspace(low, high, 2049)
        exact = function(arguments)
        values, line = np.clip(exact, *output), last + (last - before_last) / (furthest - near) * (arguments - furthest)
        errors = values - np.clip(first, *output), values - np.clip(last, *output), exact - line
        before, flat, straight = (np.flatnonzero(np.abs(error) > np.ptp(values) * _TOLERANCE) for error in errors)
        if not (len(before) and len(flat) and len(straight)):
            break
        start, end = max(before[0] - 1, 0), min(flat[-1] + 1, straight[-1] + 1, 2048)
        if start >= end:
            break
        low, high = float(arguments[start]), float(arguments[end])
    return low, high
