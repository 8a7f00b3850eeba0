"""Lays out DRAM: constants first, then activations, which share space when their lives do not overlap."""

from dataclasses import dataclass

from npumake.isa.table import Region
from npumake.qir.program import Program
from npumake.qir.view import Buffer, View

ALIGNMENT = 32


@dataclass(frozen=True)
class Layout:
    addresses: dict[Buffer, int]
    constants: bytes
    size: int

    def region(self, view: View) -> Region:
        bits = view.buffer.bits
        return Region(self.addresses[view.buffer] + view.offset * bits // 8, bits, view.shape, view.strides)


def lay_out(program: Program) -> Layout:
    steps = [
        [port.view.buffer for port in program.inputs],
        *([view.buffer for view in primitive.operands.values()] for primitive in program.primitives),
        [port.view.buffer for port in program.outputs],
    ]
    last_use = {buffer: step for step, buffers in enumerate(steps) for buffer in buffers}
    addresses: dict[Buffer, int] = {}
    stored: dict[bytes, int] = {}
    constants = bytearray()
    for buffer in last_use:
        if buffer.data is not None:
            data = buffer.data.tobytes()
            if data not in stored:
                stored[data] = len(constants)
                constants += data.ljust(_aligned(len(data)), b"\0")
            addresses[buffer] = stored[data]

    live: list[Buffer] = []
    size = len(constants)
    for step, buffers in enumerate(steps):
        live = [buffer for buffer in live if last_use[buffer] >= step]
        for buffer in buffers:
            if buffer not in addresses:
                addresses[buffer] = _first_gap(
                    buffer.nbytes, len(constants), sorted((addresses[b], b.nbytes) for b in live)
                )
                live.append(buffer)
                size = max(size, addresses[buffer] + buffer.nbytes)
    return Layout(addresses, bytes(constants), size)


def _first_gap(needed: int, start: int, taken: list[tuple[int, int]]) -> int:
    for address, size in taken:
        if address - start >= needed:
            break
        start = _aligned(address + size)
    return start


def _aligned(address: int) -> int:
    return -(-address // ALIGNMENT) * ALIGNMENT
