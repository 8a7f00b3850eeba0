"""Softmax and the normalizations, over each pixel's channels, in place in the accumulators."""

import math

from npumake.numerics import (
    HALVING,
    LOGIT_BITS,
    LOWEST_LOGIT,
    MASKED,
    NORMALIZED_BITS,
    PROBABILITY_BITS,
    TABLE_FRACTION_BITS,
    Array,
)
from npumake.toolchains.native.sim.kernels.lanes import (
    compiled,
    gather,
    get,
    put,
    read,
    smaller,
    where_negative,
    wide,
)
from npumake.toolchains.native.sim.kernels.layout import LANES, PackedOperand
from npumake.toolchains.native.sim.kernels.output_stage import ALIGN, narrow, record_of


@compiled
def align(row: Array, mask: PackedOperand, address: int, records: Array) -> None:
    """Brings the channels to one scale. `address` is that of this pixel's mask."""
    for c in range(0, len(row), LANES):
        added = wide(read(address + c * mask.step, mask.item, mask.step, len(row) - c)) if mask.address else wide(0)
        value = narrow(get(row, c), added, record_of(records, c, ALIGN))
        put(row, c, where_negative(added - (MASKED + 1), wide(LOWEST_LOGIT), value))


@compiled
def softmax(row: Array) -> None:
    largest, total = row[0], 0
    for c in range(len(row)):
        largest = max(largest, row[c])
    for c in range(0, len(row), LANES):
        distance = largest - get(row, c)
        index, fraction = (distance & 0xFFFF) >> TABLE_FRACTION_BITS, distance & (1 << TABLE_FRACTION_BITS) - 1
        base = gather(HALVING, index)
        power = (base << TABLE_FRACTION_BITS) + (gather(HALVING, index + 1) - base) * fraction
        put(row, c, power >> (smaller(distance >> LOGIT_BITS, 31) & 31))
    for c in range(len(row)):
        total += row[c]
    reciprocal = (1 << 30 + PROBABILITY_BITS) // total
    for c in range(0, len(row), LANES):
        put(row, c, get(row, c) * reciprocal >> 30)


@compiled
def normalize(row: Array, epsilon: int, centred: bool) -> None:
    count, total, squares = len(row), 0, 0
    for c in range(count):
        total += row[c]
    mean = (total + count // 2) // count if centred else 0
    for c in range(count):
        squares += (row[c] - mean) * (row[c] - mean)
    scaled = max(squares // count + epsilon, 1) << 14
    root = int(math.sqrt(scaled))
    if root * root > scaled:  # A float's root may be 1 off.
        root -= 1
    elif (root + 1) * (root + 1) <= scaled:
        root += 1
    reciprocal = (1 << 37 + NORMALIZED_BITS) // root
    for c in range(0, count, LANES):
        put(row, c, (get(row, c) - mean) * reciprocal + (1 << 29) >> 30)
