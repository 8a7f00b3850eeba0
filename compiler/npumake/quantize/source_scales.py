"""What is not the quantizer's to choose: an already quantized source's scales and weights, and the scale of pixels."""

from collections import defaultdict

import numpy as np

from npumake.errors import listing, warn
from npumake.lowering.network.encoding import ends
from npumake.lowering.network.layers import Kernel, Kind, Layer, Network, grids_of
from npumake.numerics import Array, integer_range, integer_type
from npumake.quantize.ties import Ties
from npumake.quantize.weights import Rounded, across, in_steps

WHOLE_ENOUGH = 0.05
"""In steps. Float32 moves a 16-bit integer by less on its way to a real weight and back."""


class SourceScales:
    """The scales, widths and weights that the source fixes. The arrays are by slot. A float model fixes none."""

    def __init__(self, network: Network, ties: Ties) -> None:
        grids, self._group = grids_of(network.origins), ties.group
        self.scale, zero_point, bits = grids
        self.zero_point = np.rint(zero_point)
        self.low, self.high = np.where(bits > 0, ends(grids), [[-np.inf], [np.inf]])
        """Where the source saturates, which is also how it clamps a Relu that it has left out."""
        firsts = np.unique(ties.group, return_index=True)[1]
        at_odds = np.isin(ties.group, ties.group[(grids != grids[:, firsts[ties.group]]).any(0)])
        self.slots = (bits > 0) & ~at_odds
        self.fraction = np.where(self.slots, zero_point - self.zero_point, 0)
        """What the NPU's whole zero points leave of the mean of fused pixels."""
        if names := {f'"{o.tensor}"': None for o in network.origins if o.encoding and at_odds[o.slots].any()}:
            warn(
                f"{listing(names)} must share a scale on the NPU with tensors that have another in the source\n"
                "  they are held in 16 bits instead, so results differ from the source's by its own rounding"
            )

        free = set(ties.family[~self.slots].tolist())
        self.family_bits = dict.fromkeys(set(ties.family.tolist()) - free, 8)
        self.family_bits |= dict.fromkeys(ties.family[(bits > 8) | at_odds].tolist(), 16)

        nodes: dict[str, list[Layer]] = defaultdict(list)
        for layer in network.layers:
            if layer.kernel.filters and layer.kernel.filters.steps is not None:
                nodes[layer.node].append(layer)
        self.layers = frozenset(layer for parts in nodes.values() if all(map(self._is_whole, parts)) for layer in parts)
        self.weight_bits = {
            name: _bits(parts[0].kernel) if parts[0] in self.layers else 16 for name, parts in nodes.items()
        }
        """By node. Weights that a scale for each output channel cannot express get all the bits there are."""

    def _is_whole(self, layer: Layer) -> bool:
        """Whether the layer's weights are still the source's integers once its input's scales are folded into them."""
        kernel, x = layer.kernel, layer.kernel.x.slots[0]
        is_kept = self.slots[x].all()
        if not (is_kept or kernel.kind == Kind.DEPTHWISE or len(set(self._group[x])) == 1):
            return False
        steps, _ = _in_source_steps(kernel, self.scale[x] if is_kept else np.ones(len(x)))
        return bool(np.abs(steps - np.clip(np.rint(steps), *integer_range(_bits(kernel)))).max() < WHOLE_ENOUGH)


def source_weights(kernel: Kernel, input_scale: Array, bits: int) -> Rounded:
    assert kernel.weights is not None
    steps, scale = _in_source_steps(kernel, input_scale)
    integers = np.moveaxis(np.rint(steps), 0, 1).astype(integer_type(bits), order="C").reshape(kernel.weights.shape)
    return Rounded(integers, scale, np.zeros(len(scale)))


def _in_source_steps(kernel: Kernel, input_scale: Array) -> tuple[Array, Array]:
    """The weights in steps of the source's own integers, and the accumulator's scale that goes with them."""
    assert kernel.filters is not None and kernel.filters.steps is not None
    scale = kernel.filters.steps[kernel.filters.outputs] * across(kernel, input_scale).max(1)
    return in_steps(kernel, input_scale, scale), scale


def _bits(kernel: Kernel) -> int:
    assert kernel.filters is not None
    return max(kernel.filters.bits, 4 if kernel.kind == Kind.CONV else 8)
