"""A rough count of the cycles that a layer takes at given bit widths, for weighing one widening against another."""

import math
from dataclasses import dataclass

import numpy as np

from npumake.lowering.network.layers import ROW_KINDS, Kind, Layer, Operand
from npumake.quantize.plan import Precision
from npumake.quantize.ties import Ties

_START_CYCLES = 200
"""To fill the pipelines, and to set up a layer's transfers."""
_EXPOSED_TRANSFERS = 0.5
"""The share of the activations' traffic that takes time. The rest stays on the chip, or overlaps with computing."""


@dataclass(frozen=True)
class Throughput:
    """What one core does in a cycle. The defaults are those of a typical edge NPU."""

    array_rows: int = 64
    array_columns: int = 64
    vector_lanes: int = 128
    dram_bytes: float = 64


def weight_count(layer: Layer) -> int:
    return 0 if layer.kernel.weights is None else int(np.size(layer.kernel.weights))


def rough_cycles(layer: Layer, precision: Precision, ties: Ties, core: Throughput) -> float:
    def width(operand: Operand) -> int:
        return 2 if ties.buffer_family[operand.view.buffer] in precision.wide else 1

    kernel, (*_, channels) = layer.kernel, layer.y.view.shape
    pixels, taps = layer.y.view.size // channels, math.prod(kernel.window.kernel)
    weight_width = precision.weight_bits.get(layer, 8) / 8
    passes = width(kernel.x) * (width(kernel.other) if kernel.other else max(weight_width, 1))
    if kernel.kind in (Kind.CONV, Kind.MATMUL):
        rows, columns = kernel.window.kernel
        blocks = rows * math.ceil(columns * kernel.x.view.shape[3] / core.array_rows)
        computing = blocks * math.ceil(channels / core.array_columns) * max(pixels, core.array_rows) * passes
    else:
        computing = layer.y.view.size * (3 if kernel.kind in ROW_KINDS else taps) * passes / core.vector_lanes
    activations = sum(operand.view.compact().size * width(operand) for operand in layer.operands())
    transfers = (weight_count(layer) * weight_width + _EXPOSED_TRANSFERS * activations) / core.dram_bytes
    return _START_CYCLES + max(computing, transfers) + min(computing, transfers) / 4
