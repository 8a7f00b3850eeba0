"""From accumulators to stored integers.

Most CPUs lack a signed shift, a minimum and a full product for 64-bit lanes. So an ordinary record, which has no slope,
no negative multiplier and no extreme shift or limit, is applied in 32-bit lanes as far as possible.
"""

from npumake.numerics import RESCALE, SLOPE_BITS, TABLE_END, TABLE_FRACTION_BITS, TABLE_POINTS, Array
from npumake.toolchains.native.sim.kernels.lanes import (
    Lanes,
    compiled,
    get,
    inlined,
    larger,
    look_up,
    put,
    read,
    scalar,
    short,
    smaller,
    where_negative,
    wide,
    write,
)
from npumake.toolchains.native.sim.kernels.layout import (
    BATCH,
    FIELDS,
    LANES,
    NARROWING_FIELDS,
    STAGES,
    PackedOperand,
    Room,
)

OFFSET, MULTIPLIER, ADDEND_MULTIPLIER, SLOPE, LOW, HIGH, ZERO_POINT, SHIFT = range(FIELDS)
FIRST, AFTER_TABLE, ALIGN = range(STAGES)
ORDINARY, HIGH_LIMIT, HIGH_UP, HIGH_DOWN, LOW_DOWN, LEAST, MOST, ZERO = range(NARROWING_FIELDS)
"""The fields of `Room.narrowing`. Here HIGH and LOW are the words of a 64-bit sum, and UP and DOWN shift them."""
_LEAST_SHIFT, _LARGEST_LIMIT = 3, 1 << 30
"""Of an ordinary record. A value whose high word is clipped then comes to 3 * 2**29 in size, which passes any limit."""
_BEYOND, _PAIRS = BATCH * LANES, 2 * BATCH * LANES
"""Where the second and third parts of the results begin."""
assert RESCALE.descr == [(name, f"<i{size}") for name, size in zip(RESCALE.names or (), "84444422", strict=True)]


@inlined
def place_of(places: Array, pixel: int) -> tuple[int, int, int]:
    at = 3 * max(pixel, 0)  # The baseline's pixel is -1.
    return places[at], places[at + 1], places[at + 2]


@inlined
def address_of(operand: PackedOperand, places: Array, pixel: int) -> int:
    image, row, column = place_of(places, pixel)
    return operand.address + image * operand.per_image + row * operand.per_row + column * operand.per_column


@inlined
def _group_of(channel: int, stage: int, fields: int) -> int:
    return ((channel >> 4) * STAGES + stage) * fields * LANES


@compiled
def read_records(address: int, per_channel: int, first: int, end: int, stage: int, room: Room) -> None:
    """`first` is a multiple of 16. The first lane of ORDINARY tells whether all 16 records are ordinary."""
    records, narrowing = room.records, room.narrowing
    for channel in range(first, end):
        source, lane = address + channel * per_channel, channel & LANES - 1
        at, zero_point, shift = _group_of(channel, stage, FIELDS) + lane, scalar(source + 28, 2), scalar(source + 30, 2)
        records[at + OFFSET * LANES] = scalar(source, 8)
        for field in range(MULTIPLIER, ZERO_POINT):
            records[at + field * LANES] = scalar(source + 4 + 4 * field, 4)
        records[at + ZERO_POINT * LANES], records[at + SHIFT * LANES] = zero_point, (shift := shift & 63)
        low, high = records[at + LOW * LANES], records[at + HIGH * LANES]
        is_straight = records[at + SLOPE * LANES] == 1 << SLOPE_BITS and records[at + MULTIPLIER * LANES] >= 0
        is_ordinary = is_straight and shift >= _LEAST_SHIFT and max(abs(low), abs(high)) <= _LARGEST_LIMIT
        at, within = _group_of(channel, stage, NARROWING_FIELDS) + lane, min(max(shift, 1), 32)
        narrowing[at - lane] = is_ordinary and (lane == 0 or narrowing[at - lane] != 0)
        narrowing[at + HIGH_LIMIT * LANES], narrowing[at + LOW_DOWN * LANES] = (1 << within - 1) - 1, within - 1
        narrowing[at + HIGH_UP * LANES], narrowing[at + HIGH_DOWN * LANES] = 32 - within, shift - within
        narrowing[at + LEAST * LANES], narrowing[at + MOST * LANES] = low - zero_point, high - zero_point
        narrowing[at + ZERO * LANES] = zero_point


@compiled
def read_table(table: PackedOperand, points: Array) -> None:
    for index in range(TABLE_POINTS - 1):
        source = table.address + index * table.step
        points[index] = scalar(source + table.step, 2) << 16 | scalar(source, 2) & 0xFFFF


@inlined
def record_of(records: Array, channel: int, stage: int) -> tuple[Lanes, ...]:
    at = _group_of(channel, stage, FIELDS)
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


@inlined
def _shifted_and_clipped(value: Lanes, narrowing: Array, at: int) -> Lanes:
    """The end of `narrow` for ordinary records. The high word is clipped first, so that the result fits 32 bits."""
    limit = get(narrowing, at + HIGH_LIMIT * LANES)
    high = smaller(larger(short(value >> 32), -1 - limit), limit) << get(narrowing, at + HIGH_UP * LANES)
    low = (short(value) >> 1 & 0x7FFFFFFF) >> get(narrowing, at + LOW_DOWN * LANES)
    shifted = high + low >> get(narrowing, at + HIGH_DOWN * LANES)
    clipped = smaller(larger(shifted, get(narrowing, at + LEAST * LANES)), get(narrowing, at + MOST * LANES))
    return clipped + get(narrowing, at + ZERO * LANES)


@inlined
def _rounding_offset(records: Array, at: int) -> Lanes:
    return get(records, at + OFFSET * LANES) + (1 << get(records, at + SHIFT * LANES) >> 1)


@inlined
def _product(factor: Lanes, records: Array, at: int) -> Lanes:
    """32-bit lanes times a field. The shifts change nothing, but show LLVM that one instruction will do."""
    return wide(factor) * (get(records, at) << 32 >> 32)


@inlined
def _rescale_sums(room: Room, at: int, span: int, baseline: Lanes, cells: range, channel: int, adds: bool) -> None:
    """Narrows the sums from `at` on into the results. If it `adds`, the results hold the addends at first."""
    sums, records, narrowing, results = room.sums, room.records, room.narrowing, room.results
    fields, limits = _group_of(channel, FIRST, FIELDS), _group_of(channel, FIRST, NARROWING_FIELDS)
    if not narrowing[limits]:
        record = record_of(records, channel, FIRST)
        for cell in cells:
            put(results, cell, narrow(get(sums, at) - baseline, wide(get(results, cell) & -int(adds)), record))
            at += span
        return
    offset = _rounding_offset(records, fields) - baseline * get(records, fields + MULTIPLIER * LANES)
    for cell in cells:
        value = get(sums, at) * (get(records, fields + MULTIPLIER * LANES) & 0xFFFFFFFF) + offset
        if adds:
            value = value + _product(get(results, cell), records, fields + ADDEND_MULTIPLIER * LANES)
        put(results, cell, _shifted_and_clipped(value, narrowing, limits))
        at += span


@inlined
def _apply_table(room: Room, cells: range, channel: int) -> None:
    """Replaces each of the results with the table's value there, rescaled."""
    records, narrowing, results = room.records, room.narrowing, room.results
    for cell in cells:
        value = get(results, cell)
        position = smaller(larger(value, -TABLE_END - 1), TABLE_END) + (1 << 15)
        put(results, cell, position & (1 << TABLE_FRACTION_BITS) - 1)
        put(results, cell + _BEYOND, larger(value, TABLE_END) - TABLE_END)
        put(results, cell + _PAIRS, position >> TABLE_FRACTION_BITS)
    for cell in cells:
        look_up(room.points, results, cell + _PAIRS)
    for cell in cells:
        pair = get(results, cell + _PAIRS)
        base = pair << 16 >> 16
        put(results, cell, ((pair >> 16) - base) * get(results, cell) + (base << TABLE_FRACTION_BITS))
    fields, limits = _group_of(channel, AFTER_TABLE, FIELDS), _group_of(channel, AFTER_TABLE, NARROWING_FIELDS)
    if not narrowing[limits]:
        record = record_of(records, channel, AFTER_TABLE)
        for cell in cells:
            put(results, cell, narrow(wide(get(results, cell)), wide(get(results, cell + _BEYOND)), record))
        return
    offset = _rounding_offset(records, fields)
    for cell in cells:
        value = _product(get(results, cell), records, fields + MULTIPLIER * LANES) + offset
        value = value + _product(get(results, cell + _BEYOND), records, fields + ADDEND_MULTIPLIER * LANES)
        put(results, cell, _shifted_and_clipped(value, narrowing, limits))


@compiled
def finish(
    span: int, pixels: int, first: int, end: int, y: PackedOperand, addend: PackedOperand, has_table: bool, room: Room
) -> None:
    """Writes the channels from `first` to `end`, whose accumulators begin each row of the sums."""
    places, results, targets, addends = room.places, room.results, room.addresses, room.addresses[BATCH:]
    for start in range(0, pixels, BATCH):
        batch = min(BATCH, pixels - start)
        for n in range(batch):
            targets[n], addends[n] = address_of(y, places, start + n), address_of(addend, places, start + n)
        for channel in range(first, end, LANES):
            column, count, cells = channel - first, end - channel, range(0, batch * LANES, LANES)
            for n in range(batch if addend.address else 0):
                put(results, n * LANES, read(addends[n] + channel * addend.step, addend.item, addend.step, count))
            at, baseline = (start + 1) * span + column, get(room.sums, column)
            _rescale_sums(room, at, span, baseline, cells, channel, addend.address != 0)
            if has_table:
                _apply_table(room, cells, channel)
            for n in range(batch):
                write(targets[n] + channel * y.step, y.item, y.step, count, get(results, n * LANES))
