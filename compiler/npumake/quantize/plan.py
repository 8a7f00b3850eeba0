"""Every slot's bit width, scale and zero point."""

from dataclasses import dataclass

import numpy as np

from npumake.config.settings import Quantization
from npumake.errors import listing, warn
from npumake.numerics import Array
from npumake.qir.layers import ROW_KINDS, Kind, Network
from npumake.qir.statistics import Statistics
from npumake.qir.view import Buffer
from npumake.quantize.importance import importance_of
from npumake.quantize.ranges import LEAST_WIDTH, RangeSearch
from npumake.quantize.slots import Slots, mask_slots, slots_of
from npumake.quantize.ties import ties_of


@dataclass(frozen=True)
class Plan:
    """The arrays are by slot."""

    slots: Slots
    scale: Array
    zero_point: Array
    bits: dict[Buffer, int]


def plan_quantization(network: Network, statistics: Statistics, settings: Quantization) -> Plan:
    slots, ties = slots_of(network, statistics), ties_of(network, settings.channel_scales)
    if dead := {o.tensor: None for o in network.origins if o.tensor and not slots.peak[:, o.slots].any()}:
        names = listing(f'"{name}"' for name in dead)
        warn(f"dead tensors, which were 0 on every calibration sample: {names}\n  check the weights and the samples")
    search = RangeSearch(network, statistics, slots, ties, importance_of(network, slots, statistics), settings)

    wide = np.zeros(ties.family.max() + 1, bool)
    wide[[ties.buffer_family[value.view.buffer] for value in network.outputs.values()]] = True
    wide[[ties.family[origin.slots[0]] for origin in network.origins if origin.wide]] = True
    for layer in network.layers:
        if layer.kernel.kind in ROW_KINDS:
            ends = [layer.kernel.x, layer.kernel.other, layer.y if layer.kernel.kind == Kind.SOFTMAX else None]
            wide[[ties.buffer_family[each.view.buffer] for each in ends if each]] = True
    group_family = np.zeros(ties.group.max() + 1, int)
    group_family[ties.group] = ties.family
    bits = np.where(wide, 16, 8)
    ranges = search.run(bits[group_family])

    scale, zero_point = _affine(ranges.reach, bits[group_family])
    masks = ties.group[mask_slots(network)]
    scale[masks], zero_point[masks] = np.maximum(2.0**-8, ranges.reach[1, masks] / 32767).astype(np.float32), 0
    buffer_bits = {buffer: int(bits[family]) for buffer, family in ties.buffer_family.items()}
    return Plan(slots, scale[ties.group], zero_point[ties.group], buffer_bits)


def _affine(reach: Array, bits: Array) -> tuple[Array, Array]:
    """0 is always exact. Scales are float32 numbers, as the host and ONNX hold them."""
    scale = (np.maximum(reach.sum(0), LEAST_WIDTH) / (2.0**bits - 1)).astype(np.float32).astype(np.float64)
    return scale, (np.minimum(np.rint(reach[0] / scale), 2.0**bits - 1) - 2.0 ** (bits - 1)).astype(np.int64)
