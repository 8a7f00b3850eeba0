"""From accumulators to stored integers."""

from npumake.numerics import RESCALE, SLOPE_BITS, TABLE_END, TABLE_FRACTION_BITS, TABLE_POINTS, Array
from npumake.toolchains.native.sim.kernels.lanes import (
    Lanes,
    compiled,
    gather,
    get,
    inlined,
    larger,
    put,
    read,
    scalar,
    short,
    smaller,
    where_negative,
    wide,
    write,
)
from npumake.toolchains.native.sim.kernels.layout import FIELDS, LANES, STAGES, PackedOperand

OFFSET, MULTIPLIER, ADDEND_MULTIPLIER, SLOPE, LOW, HIGH, ZERO_POINT, SHIFT = range(FIELDS)
FIRST, AFTER_TABLE, ALIGN = range(STAGES)
_PIXELS_AT_ONCE = 40
assert RESCALE.descr == [(name, f"<i{size}") for name, size in zip(RESCALE.names or (), "84444422", strict=True)]


@inlined
def place_of(places: Array, pixel: int) -> tuple[int, int, int]:
    at = 3 * max(pixel, 0)  # The baseline's pixel is -1.
    return places[at], places[at + 1], places[at + 2]


@inlined
def address_of(operand: PackedOperand, places: Array, pixel: int) -> int:
    image, row, column = place_of(places, pixel)
    return operand.address + image * operand.per_image + row * operand.per_row + column * operand.per_column


@compiled
def read_records(address: int, per_channel: int, first: int, end: int, stage: int, records: Array) -> None:
    for channel in range(first, end):
        source = address + channel * per_channel
        at = ((channel >> 4) * STAGES + stage) * FIELDS * LANES + (channel & LANES - 1)
        records[at + OFFSET * LANES] = scalar(source, 8)
        for field in range(MULTIPLIER, ZERO_POINT):
            records[at + field * LANES] = scalar(source + 4 + 4 * field, 4)
        records[at + ZERO_POINT * LANES] = scalar(source + 28, 2)
        records[at + SHIFT * LANES] = scalar(source + 30, 2) & 63


@compiled
def read_table(table: PackedOperand, points: Array) -> None:
    for index in range(TABLE_POINTS - 1):
        source = table.address + index * table.step
        points[index] = scalar(source + table.step, 2) << 16 | scalar(source, 2) & 0xFFFF


@inlined
def record_of(records: Array, channel: int, stage: int) -> tuple[Lanes, ...]:
    at = ((channel >> 4) * STAGES + stage) * FIELDS * LANES
    slope, shift = get(records, at + SLOPE * LANES), get(records, at + SHIFT * LANES)
    return (
        get(records, at + OFFSET * LANES),
        get(records, at + MULTIPLIER * LANES),
        get(records, at + ADDEND_MULTIPLIER * LANES),
        slope,
        smaller(slope - (1 << SLOPE_BITS), (1 << SLOPE_BITS) - slope),
        1 << shift >> 1,
        shift,
        get(records, at + ZERO_POINT * LANES),
        get(records, at + LOW * LANES),
        get(records, at + HIGH * LANES),
    )


@inlined
def narrow(total: Lanes, addend: Lanes, record: tuple[Lanes, ...]) -> Lanes:
    offset, multiplier, addend_multiplier, slope, bends, half, shift, zero_point, low, high = record
    value = total * multiplier + (addend * addend_multiplier + offset)
    value = where_negative(value & bends, (value >> SLOPE_BITS) * slope, value)
    return smaller(larger((value + half >> shift) + zero_point, low), high)


@compiled
def finish(
    sums: Array,
    span: int,
    pixels: int,
    first: int,
    end: int,
    y: PackedOperand,
    addend: PackedOperand,
    has_table: bool,
    places: Array,
    records: Array,
    points: Array,
) -> None:
    """Writes the channels from `first` to `end`, whose accumulators begin each row of `sums`.

    It takes a few pixels through one short loop after another, so that the CPU can overlap their steps.
    """
    for start in range(0, pixels, _PIXELS_AT_ONCE):
        stop = min(start + _PIXELS_AT_ONCE, pixels)
        for channel in range(first, end, LANES):
            column, count = span + channel - first, end - channel
            record, baseline = record_of(records, channel, FIRST), get(sums, channel - first)
            cells = range(start * span + column, stop * span + column, span)
            if addend.address:
                for pixel in range(start, stop):
                    source, at = address_of(addend, places, pixel) + channel * addend.step, pixel * span + column
                    added = wide(read(source, addend.item, addend.step, count))
                    put(sums, at, narrow(get(sums, at) - baseline, added, record))
            else:
                for at in cells:
                    put(sums, at, narrow(get(sums, at) - baseline, wide(0), record))
            if has_table:
                for at in cells:  # The table's value goes in the low half, and what lies past its end in the high.
                    value = get(sums, at)
                    position = short(smaller(larger(value, -TABLE_END - 1), TABLE_END)) + (1 << 15)
                    pair = gather(points, position >> TABLE_FRACTION_BITS)
                    base = pair << 16 >> 16
                    rise = ((pair >> 16) - base) * (position & (1 << TABLE_FRACTION_BITS) - 1)
                    beyond = larger(value - TABLE_END, 0)
                    put(sums, at, (beyond << 32) + (wide(rise + (base << TABLE_FRACTION_BITS)) & 0xFFFFFFFF))
                record = record_of(records, channel, AFTER_TABLE)
                for at in cells:
                    put(sums, at, narrow(get(sums, at) << 32 >> 32, get(sums, at) >> 32, record))
            for pixel in range(start, stop):
                target = address_of(y, places, pixel) + channel * y.step
                write(target, y.item, y.step, count, get(sums, pixel * span + column))
