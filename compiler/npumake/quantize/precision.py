"""Bit widths: what must be wide, what the user pinned, and what else could be widened, with its gain and cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumake.errors import listing, warn
from npumake.lowering.network.layers import ROW_KINDS, Kind, Layer, Operand, Value
from npumake.quantize.cycles import weight_count
from npumake.quantize.overrides import Pins
from npumake.quantize.plan import Plan, Planner, Precision


@dataclass(frozen=True)
class Widening:
    """One family of activations, or one node's weights, at twice the bits."""

    family: int | None
    layers: tuple[Layer, ...]
    """Those that multiply with it."""
    bits: int
    noise: float
    """What it is predicted to take away."""
    macs: int
    """What it adds, counted in 8-bit products."""
    bytes: int

    def work(self, macs_per_byte: float) -> float:
        return self.macs + self.bytes * macs_per_byte


def widened(precision: Precision, widenings: Iterable[Widening]) -> Precision:
    wide, weight_bits = set(precision.wide), dict(precision.weight_bits)
    for each in widenings:
        if each.family is None:
            weight_bits |= {layer: max(each.bits, weight_bits[layer]) for layer in each.layers}
        else:
            wide.add(each.family)
    return Precision(frozenset(wide), weight_bits)


class BitWidths:
    def __init__(self, planner: Planner, pins: Pins) -> None:
        self._planner, self._layers = planner, planner.network.layers
        pins, kept = self._beside_the_source(pins), planner.kept
        self._pinned = {self.family(planner.network.tensors[name]): bits for name, bits in pins.tensors.items()}
        self._pinned |= kept.family_bits
        self._pinned_weights = pins.weights | kept.weight_bits
        required = self._required() - kept.family_bits.keys()
        if names := [f'"{n}"' for n, v in planner.network.tensors.items() if self._refused(n, v, pins, required)]:
            warn(
                f"quantization.overrides: {listing(names)} cannot have the bits asked for\n"
                "  outputs and the operands of softmax and normalization have 16 bits, and joined tensors one width"
            )
        weight_bits = {layer: self._weight_bits(layer) for layer in self._layers if layer.kernel.weights is not None}
        if names := [
            *{
                f'"{x.node}"': 0
                for x, bits in weight_bits.items()
                if x.kernel.filters and pins.weights.get(x.node, bits) != bits
            }
        ]:
            warn(f"quantization.overrides: depthwise weights keep 8 bits, in {listing(names)}\n  leave these out")
        self.least = Precision(frozenset(required | {f for f, bits in self._pinned.items() if bits > 8}), weight_bits)
        self.most = Precision(frozenset(planner.ties.family.tolist()), dict.fromkeys(weight_bits, 16))

    def family(self, stored: Operand | Value) -> int:
        return self._planner.ties.buffer_family[stored.view.buffer]

    def wide_layers(self, precision: Precision) -> set[Layer]:
        """The layers that multiply with a 16-bit operand."""
        wide_weights = {layer for layer, bits in precision.weight_bits.items() if bits > 8}
        return wide_weights | {each for each in self._layers if self._multiplied(each) & precision.wide}

    def activation_widenings(self, plan: Plan) -> list[Widening]:
        """The activations that could have 16 bits. The gain includes the relief to the weights that read them."""
        planner = self._planner
        free = sorted(self.most.wide - plan.precision.wide - self._pinned.keys())
        wide = planner.plan(Precision(self.most.wide, plan.precision.weight_bits))
        readers: dict[int, list[Layer]] = defaultdict(list)
        moved: dict[int, int] = defaultdict(int)
        for layer in self._layers:
            for family in self._multiplied(layer):
                readers[family].append(layer)
            for operand in layer.operands():
                moved[self.family(operand)] += operand.view.compact().size

        def widening(family: int) -> Widening:
            layers = readers[family]
            convolutions = [layer for layer in layers if layer.kernel.kind == Kind.CONV]
            relief = sum(planner.weight_noise(plan, each) - planner.weight_noise(wide, each) for each in convolutions)
            noise = float(plan.noise[family] - wide.noise[family]) + relief
            return Widening(family, tuple(layers), 16, noise, sum(layer.macs for layer in layers), moved[family])

        return [widening(family) for family in free]

    def weight_widenings(self, plan: Plan, bits: int) -> list[Widening]:
        """The weights that could have `bits` bits, each with its gain over half as many."""
        nodes: dict[str, list[Layer]] = defaultdict(list)
        for layer, now in plan.precision.weight_bits.items():
            if now < bits and layer.node not in self._pinned_weights:
                nodes[layer.node].append(layer)
        return [
            Widening(
                None,
                tuple(layers),
                bits,
                sum(self._planner.weight_noise(plan, each) for each in layers)
                / 4 ** (bits // 2 - plan.precision.weight_bits[layers[0]]),
                sum(layer.macs for layer in layers) if bits > 8 else 0,
                sum(map(weight_count, layers)) * bits // 16,
            )
            for layers in nodes.values()
        ]

    def _beside_the_source(self, pins: Pins) -> Pins:
        """Drops the overrides on tensors and weights whose width the quantized source fixes, and warns."""
        kept, values = self._planner.kept, self._planner.network.tensors
        tensors = {
            name: bits for name, bits in pins.tensors.items() if self.family(values[name]) not in kept.family_bits
        }
        weights = {name: bits for name, bits in pins.weights.items() if name not in kept.weight_bits}
        if names := [f'"{name}"' for name in pins.tensors | pins.weights if name not in tensors | weights]:
            source = "uint8 pixels" if self._planner.has_pixels else "the quantized source"
            warn(f"quantization.overrides: {listing(names)} keep the bits of {source}\n  leave these out")
        return Pins(tensors, weights)

    def _required(self) -> set[int]:
        network = self._planner.network
        if not self._planner.is_calibrated:  # A range that is only a bound is too wide for 8 bits.
            return set(self._planner.ties.family.tolist())
        wide: list[Operand | Value | None] = [*network.outputs.values()]
        for layer in (layer for layer in self._layers if layer.kernel.kind in ROW_KINDS):
            wide += [layer.kernel.x, layer.kernel.other, layer.y if layer.kernel.kind == Kind.SOFTMAX else None]
        fixed = {int(self._planner.ties.family[origin.slots[0]]) for origin in network.origins if origin.wide}
        return fixed | {self.family(each) for each in wide if each}

    def _refused(self, name: str, value: Value, pins: Pins, required: set[int]) -> bool:
        family = self.family(value)
        return name in pins.tensors and pins.tensors[name] != (16 if family in required else self._pinned[family])

    def _weight_bits(self, layer: Layer) -> int:
        """The least width of a layer's weights. Depthwise ones keep 8 bits, being too few to be worth packing."""
        if layer.kernel.filters is None:
            return 16
        planner = self._planner
        bits = self._pinned_weights.get(layer.node, planner.settings.weight_bits if planner.is_calibrated else 16)
        return bits if layer.kernel.kind == Kind.CONV else max(bits, 8)

    def _multiplied(self, layer: Layer) -> set[int]:
        return {self.family(each) for each in (layer.kernel.x, layer.kernel.other) if each and layer.macs}
