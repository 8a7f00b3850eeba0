"""The untiled integer reference: what a program means. The simulator must equal it bit for bit."""

from collections.abc import Iterator, Mapping

import numpy as np

from npumake import numerics
from npumake.lowering.network.layers import ROW_KINDS, Kind
from npumake.lowering.network.view import Buffer, Shape, View
from npumake.numerics import RESCALE, Array, Window
from npumake.toolchains.native.program import Primitive, Program


class Memory:
    """One sample's buffers, each made when it is first used."""

    def __init__(self) -> None:
        self._buffers: dict[Buffer, Array] = {}

    def __getitem__(self, view: View) -> Array:
        buffer = view.buffer
        if buffer.data is not None:
            return view.of(buffer.data)
        if buffer not in self._buffers:
            self._buffers[buffer] = np.zeros(buffer.size, numerics.integer_type(buffer.bits))
        return view.of(self._buffers[buffer])

    def free(self, buffer: Buffer) -> None:
        self._buffers.pop(buffer, None)


def run_reference(program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Runs a program from the stored integers of its inputs to those of its outputs."""
    memory = Memory()
    for port in program.inputs:
        memory[port.view][...] = inputs[port.name]
    for primitive in program.primitives:
        operands = {role: memory[view] for role, view in primitive.operands.items()}
        operands["y"][...] = _result(primitive, operands)
    return {port.name: memory[port.view].copy() for port in program.outputs}


def _result(primitive: Primitive, operands: dict[str, Array]) -> Array:
    if primitive.kind == Kind.COPY:
        return operands["x"]
    records = operands["rescale"].view(RESCALE)[0, :, :, 0]
    addend = operands["addend"].astype(np.int64) if "addend" in operands else 0
    result = numerics.rescale(_accumulate(primitive, operands), addend, records[:, 0])
    if "table" in operands:
        position = np.minimum(result, numerics.TABLE_END)
        value = numerics.interpolate(position, operands["table"].reshape(-1))
        result = numerics.rescale(value, result - position, records[:, 1])
    return result


def _accumulate(primitive: Primitive, operands: dict[str, Array]) -> Array:
    x = operands["x"].astype(np.int64) - operands["x_zero"]
    if primitive.kind in ROW_KINDS:
        return _over_rows(primitive.kind, x, operands)
    w = operands["w"].astype(np.int64) - operands.get("w_zero", 0) if "w" in operands else x
    window, shape = primitive.window, operands["y"].shape
    match primitive.kind:
        case Kind.CONV | Kind.CONV4 | Kind.CONV4G:
            w = numerics.unpack(operands["w"], x.shape[3]) if primitive.kind != Kind.CONV else w
            w = w * numerics.by_input(operands["w_scale"], x.shape[3]) if "w_scale" in operands else w
            total = sum(_product(tap, w[:, i, j].T) for i, j, tap in _taps(x, window, shape))
        case Kind.DEPTHWISE:
            total = sum(tap * w[0, i, j] for i, j, tap in _taps(x, window, shape))
        case Kind.MATMUL:
            total = _product(x, w.swapaxes(2, 3))
        case Kind.MAXPOOL:
            total = np.max([tap for _, _, tap in _taps(x, window, shape, fill=-(1 << 16))], axis=0)
        case Kind.SUMPOOL:
            total = sum(tap for _, _, tap in _taps(x, window, shape))
        case Kind.MEANPOOL:
            count = sum(tap for _, _, tap in _taps(np.ones_like(x), window, shape))
            total = numerics.mean(np.asarray(sum(tap for _, _, tap in _taps(x, window, shape))), np.maximum(count, 1))
        case Kind.MULTIPLY:
            total = x * w
        case Kind.MAXIMUM:
            total = np.maximum(x, w)
        case Kind.MINIMUM:
            total = np.minimum(x, w)
        case _:
            total = x
    return np.asarray(total)


def _over_rows(kind: Kind, x: Array, operands: dict[str, Array]) -> Array:
    mask = operands["mask"].astype(np.int64) if "mask" in operands else 0
    aligned = numerics.rescale(x, mask, operands["align"].view(RESCALE)[0, :, 0, 0])
    if kind == Kind.SOFTMAX:
        return numerics.softmax(np.where(mask == numerics.MASKED, numerics.LOWEST_LOGIT, aligned))
    return numerics.normalize(aligned, int(operands["epsilon"].view("<i8").item()), kind == Kind.LAYERNORM)


def _product(left: Array, right: Array) -> Array:
    """An integer matrix product. It is exact, since sums stay under 2**48 and float64 holds 53 bits."""
    return np.asarray(left.astype(np.float64) @ right.astype(np.float64), np.int64)


def _taps(x: Array, window: Window, shape: Shape, fill: int = 0) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the input that it meets at every output."""
    pads = [(window.pad[a], max(window.span(a, shape[a + 1]) - window.pad[a] - x.shape[a + 1], 0)) for a in (0, 1)]
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for i, j in np.ndindex(window.kernel):
        corner = padded[:, i * window.dilation[0] :: window.stride[0], j * window.dilation[1] :: window.stride[1]]
        yield i, j, corner[:, : shape[1], : shape[2]]
