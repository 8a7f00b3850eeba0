"""What one instruction costs on a target. These are the machine model's assumptions, so results are estimates."""

import math
from functools import lru_cache

from npumake.config.target import NativeTarget
from npumake.toolchains.native.isa.codec import encoded_bytes
from npumake.toolchains.native.isa.table import ENGINES, OPCODES, Engine, Instruction, Opcode, Region

PIPELINE_CYCLES = 16
"""From issue to the first result, on the vector unit and the output stage."""
ROW_CYCLES = 8
GATHERED_A_CYCLE = 16
"""SRAM serves a run of channels at once. Of an operand whose channels lie apart, it gathers this many elements."""
CROSS_CORE_SYNCS = 4
"""A wait for another core takes this many times one within a core."""
_PACKED = ("CONV4", "CONV4G")
ON_THE_ARRAY = ("CONV", *_PACKED, "MATMUL")


def macs(instruction: Instruction) -> int:
    name, regions = instruction.opcode.name, instruction.regions
    if name not in (*ON_THE_ARRAY, "DEPTHWISE"):
        return 0
    depth = regions["x"].shape[3] if name in ON_THE_ARRAY else 1
    return math.prod(regions["y"].shape) * math.prod(instruction.window.kernel) * depth


def sync_cycles(queue: int, on: int, target: NativeTarget) -> int:
    return target.sync_cycles * (1 if queue // ENGINES == on // ENGINES else CROSS_CORE_SYNCS)


def fetch_cycles(opcode: Opcode, target: NativeTarget) -> int:
    """How long an engine takes to read an instruction, which it begins only once the one before has ended."""
    return _at_rate(encoded_bytes(opcode), target.fetch_bytes_per_cycle)


def setup_cycles(target: NativeTarget) -> int:
    """How long a load or a store takes before it asks for the DRAM channel."""
    return fetch_cycles(OPCODES["LOAD"], target) + target.dma_setup_cycles


def compute_cycles(instruction: Instruction, target: NativeTarget) -> int:
    """How long an instruction holds the compute engine, from its fetch to its last result."""
    scattered = (each for each in instruction.regions.values() if each.shape[3] > 1 and each.strides[3] not in (0, 1))
    gathering = sum(_ceil(each.nbytes * 8 // each.bits, GATHERED_A_CYCLE) for each in scattered)
    working = _arithmetic_cycles(instruction, target) + _output_stage_cycles(instruction, target)
    return fetch_cycles(instruction.opcode, target) + gathering + working


def _output_stage_cycles(instruction: Instruction, target: NativeTarget) -> int:
    """The stalls for addends, masks and tables. Sums all end in the last block of weights, so little hides these."""
    regions = instruction.regions
    values = math.prod(regions["y"].shape)
    added = sum(values * regions[role].bits // 8 for role in ("addend", "mask") if role in regions)
    # A table's points are first copied into the output stage.
    looked_up = values + math.prod(regions["table"].shape) if "table" in regions else 0
    return _at_rate(added, target.addend_bytes_per_cycle) + _at_rate(looked_up, target.table_values_per_cycle)


def _arithmetic_cycles(instruction: Instruction, target: NativeTarget) -> int:
    regions, window = instruction.regions, instruction.window
    batch, height, width, channels = regions["y"].shape
    pixels = batch * height * width
    # A 16-bit operand takes two passes through 8-bit multipliers.
    passes = regions["x"].bits // 8 * (regions["w"].bits // 8 if "w" in regions else 1)
    if instruction.opcode.name not in ON_THE_ARRAY:
        # Narrow tensors fill the lanes with neighbouring pixels of a row.
        vectors = batch * height * _ceil(width * channels, target.vector_lanes)
        if "align" in regions:  # Three sweeps over each row, and a reciprocal or a root that overlaps the next row's.
            return PIPELINE_CYCLES + pixels * max(3 * _ceil(channels, target.vector_lanes) * passes, ROW_CYCLES)
        return PIPELINE_CYCLES + vectors * math.prod(window.kernel) * passes

    # The array holds a block of weights while pixels stream past. The next block loads meanwhile, a row a cycle.
    depth, (rows, columns) = regions["x"].shape[3], window.kernel
    if window.dilation[1] == 1 and regions["x"].strides[2] == depth:  # A row of the window is then one run of terms.
        depth, columns = depth * columns, 1
    blocks = rows * columns * _ceil(depth, target.array_rows) * _ceil(channels, target.array_columns)
    if instruction.opcode.name == "MATMUL":
        blocks, pixels = blocks * batch * height, width
    fill, loading = target.array_rows + target.array_columns, target.array_rows
    if instruction.opcode.name in _PACKED:
        unpacking = _at_rate(target.array_rows * target.array_columns, target.unpacked_weights_per_cycle)
        fill, loading = fill + unpacking, loading + unpacking
    return PIPELINE_CYCLES + fill + blocks * passes * max(pixels, loading)


def transfer_cycles(region: Region, target: NativeTarget) -> int:
    """How long moving `region` holds the DRAM channel."""
    return math.ceil(dram_bytes(region, target.dma_burst_bytes) / target.dram_bytes_per_cycle)


def dram_region(instruction: Instruction) -> Region:
    return instruction.regions["x" if instruction.engine == Engine.LOAD else "y"]


def dram_bytes(region: Region, burst: int) -> int:
    """The bytes that cross the bus: each run of nearby elements is rounded up to whole bursts."""
    return _bus_bytes(region.bits // 8, region.shape, region.strides, burst)


@lru_cache(4096)
def _bus_bytes(item: int, shape: tuple[int, ...], strides: tuple[int, ...], burst: int) -> int:
    run, runs = item, 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        step = abs(stride) * item
        if runs == 1 and step <= max(run, burst):
            run += (size - 1) * step
        else:
            runs *= size
    return int(runs * _ceil(run, burst) * burst)


def _at_rate(amount: int, per_cycle: float) -> int:
    """The cycles for an amount of work. A target gives the rate 0 for work that is not charged."""
    return math.ceil(amount / per_cycle) if per_cycle else 0


def _ceil(amount: int, unit: int) -> int:
    return -(-amount // unit)
