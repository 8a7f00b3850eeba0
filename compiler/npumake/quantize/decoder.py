"""A language model's bit widths, where the user gives none.

A few tokens' activations are thousands of times the others', which no static 8-bit range can hold, and decoding waits
for the weights anyway. So activations have 16 bits, but for the cache.
"""

from npumake.graph.language import Decoder
from npumake.lowering.network.layers import Network
from npumake.quantize.overrides import Pins
from npumake.quantize.plan import Planner


def decoder_pins(decoder: Decoder, network: Network, planner: Planner, given: Pins) -> Pins:
    """Adds a language model's widths to those given. Its head keeps 8 bits, as nothing averages its errors out."""
    families = {name: planner.ties.buffer_family[value.view.buffer] for name, value in network.tensors.items()}
    bits = dict.fromkeys(families.values(), 16)
    # After an encoder, a step reads far more of the encoder's keys than of the cache, so 8 bits would save little.
    cached = set() if decoder.encoded else {families[name] for name in (*decoder.keys, *decoder.values)}
    bits |= dict.fromkeys(cached - {families[name] for name in network.outputs}, planner.settings.cache_bits)
    chosen = {families[name] for name in given.tensors}
    tensors = {name: bits[family] for name, family in families.items() if family not in chosen}
    head = next(layer.node for layer in reversed(network.layers) if layer.kernel.filters)
    return Pins(tensors | given.tensors, {head: max(planner.settings.weight_bits, 8)} | given.weights)
