"""Writes a language model as standard ONNX operators.

An exporter would fix the count of tokens in hundreds of shapes. Here no node depends on it, so the one graph gives the
prefill and the decode program. Activations have no batch axis.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from npumake.frontends.writer import GraphWriter
from npumake.graph.interface import LOWEST
from npumake.graph.language import (
    DECODER_TOKENS,
    EMBEDDING,
    KEY_POSITIONS,
    LOGITS,
    MOST_POSITIONS,
    PADDING,
    POSITIONS,
    TEXT_SPACING,
    TOKENS,
    Decoder,
    Text,
)
from npumake.graph.model import Graph
from npumake.graph.passes.convert import new_constant
from npumake.numerics import Array

OPSET = 23
"""The first with RMSNormalization."""


@dataclass(frozen=True)
class Attention:
    """The sizes and options of one attention layer."""

    heads: int
    key_heads: int
    key_size: int
    value_size: int
    scale: float
    window: int | None = None
    """How many of the latest tokens a query sees, itself among them."""
    cap: float | None = None
    """The bound to which a tanh holds the scores."""
    bias: Array | None = None
    """Added to the scores. In a decoder it is [distance, head], and in an encoder [head, query, key]."""

    @property
    def group(self) -> int:
        return self.heads // self.key_heads


class DecoderWriter(GraphWriter):
    """Builds the graph of a decoder, and of any encoder before it, and notes what the later stages must know."""

    def __init__(self, tokens: int, positions: int, encoder_inputs: Sequence[ir.Value] = ()) -> None:
        """The graph takes `tokens` tokens, each at one of so many `positions`."""
        names = DECODER_TOKENS if encoder_inputs else TOKENS, POSITIONS
        self.tokens, self._positions = (ir.val(name, ir.DataType.INT64, [1, tokens]) for name in names)
        super().__init__("decoder", [*encoder_inputs, self.tokens, self._positions], OPSET)
        self._has_encoder, self._position_count = bool(encoder_inputs), positions
        self._padding = next((each for each in encoder_inputs if each.name == PADDING), None)
        self._made: dict[Hashable, ir.Value] = {}
        self._keys, self._values, self._encoded = list[str](), list[str](), list[str]()
        self._along_keys: list[str] = []

    def embedding(self, table: Array, ids: ir.Value) -> ir.Value:
        """Look up [1, token] ids, and give [token, channel]."""
        shared = self._once(_memory_of(table), lambda: new_constant(self.graph, EMBEDDING, table))
        return self.add("Gather", shared, self._once(ids, lambda: self._flat(ids)))

    def by_position(self, table: Array) -> ir.Value:
        """Give each token the row of `table` at its position."""

        def within_its_text() -> ir.Value:
            return self.add("Mod", self._flat_positions, TEXT_SPACING) if self._has_encoder else self._flat_positions

        return self.add("Gather", table, self._once("own positions", within_its_text, "positions"))

    def linear(self, x: ir.Value, weight: Array, bias: Array | None = None) -> ir.Value:
        """Multiply [token, input] by a weight of [output, input]. One that is tied to an embedding is held once."""
        return self.add("Gemm", x, self._made.get(_memory_of(weight), weight), *_given(bias), transB=1)

    def norm(self, x: ir.Value, gain: Array, epsilon: float, bias: Array | None = None) -> ir.Value:
        """Add a layer normalization or, with no bias, an RMS normalization."""
        op = "RMSNormalization" if bias is None else "LayerNormalization"
        return self.add(op, x, gain, *_given(bias), epsilon=epsilon)

    def causal_attention(self, query: ir.Value, key: ir.Value, value: ir.Value, layer: Attention) -> ir.Value:
        """Add a decoder's attention to its own tokens. From [head, token, channel] to [token, channel]."""
        alike = "causal mask", layer.group, layer.window, _memory_of(layer.bias)
        mask = self._once(alike, lambda: self._causal_mask(layer), "mask")
        key, value = self._batched(key, self._keys), self._batched(value, self._values)
        return self._attention(query, key, value, layer, mask, self._along_keys)

    def encoder_attention(self, query: ir.Value, key: ir.Value, value: ir.Value, layer: Attention) -> ir.Value:
        """Add an encoder's attention to all of its input that is not padding."""
        return self._attention(query, self._batched(key), self._batched(value), layer, self._encoder_mask(layer), [])

    def cross_attention(self, query: ir.Value, key: ir.Value, value: ir.Value, layer: Attention) -> ir.Value:
        """Add a decoder's attention to the encoder's result."""
        key, value = (self._batched(each, self._encoded) for each in (key, value))
        return self._attention(query, key, value, layer, self._encoder_mask(layer), [])

    def finish(self, logits: ir.Value, text: Text) -> tuple[Graph, Mapping[str, str]]:
        """End the graph at these logits of [token, vocabulary], and return it with its metadata."""
        (logits := self.add("Unsqueeze", logits, [0])).name = LOGITS
        decoder = Decoder(text, self._position_count, self._keys, self._values, self._along_keys, self._encoded)
        return self.finished([logits]), decoder.metadata

    def _attention(
        self, query: ir.Value, key: ir.Value, value: ir.Value, layer: Attention, mask: ir.Value | None, wide: list[str]
    ) -> ir.Value:
        """Query heads that share a key head are rows of one product, so the keys and values are read once.

        `wide` gets the names of the tensors whose last axis runs over the keys.
        """
        rows = self.add("Reshape", query, [1, layer.key_heads, -1, layer.key_size])
        chain = [self.add("MatMul", rows, self.add("Transpose", key, perm=[0, 1, 3, 2]))]
        if (factor := layer.scale / (layer.cap or 1)) != 1:
            chain.append(self.add("Mul", chain[-1], factor))
        if layer.cap:
            chain.append(self.add("Mul", self.add("Tanh", chain[-1]), float(layer.cap)))
        chain.append(self.add("Softmax", self.add("Add", chain[-1], mask) if mask else chain[-1], axis=-1))
        wide += [str(each.name) for each in chain]
        mixed = self.add("MatMul", chain[-1], value)
        if layer.group > 1:
            mixed = self.add("Reshape", mixed, [1, layer.heads, -1, layer.value_size])
        return self.add(
            "Reshape", self.add("Transpose", mixed, perm=[0, 2, 1, 3]), [-1, layer.heads * layer.value_size]
        )

    def _causal_mask(self, layer: Attention) -> ir.Value:
        def key_positions() -> ir.Value:
            (named := self.add("Identity", self._flat_positions)).name = KEY_POSITIONS
            return named

        keys = self._once(KEY_POSITIONS, key_positions)
        queries = self.add("Reshape", self.add("Tile", self._flat_positions, [layer.group]), [-1, 1])
        seen = self.add("LessOrEqual", keys, queries)
        added: ir.Value | float = 0.0
        if window := layer.window or (self._has_encoder and MOST_POSITIONS):
            seen = self.add("And", seen, self.add("Greater", keys, self.add("Sub", queries, window)))
        if layer.bias is not None:
            distances = self.add("Clip", self.add("Sub", queries, keys), 0, len(layer.bias) - 1)
            added = self.add("Gather", layer.bias.T.copy(), distances, axis=1)
        self._along_keys.append(str((mask := self._mask(seen, added)).name))
        return mask

    def _encoder_mask(self, layer: Attention) -> ir.Value | None:
        def mask() -> ir.Value:
            return self._mask(self.add("Greater", self._padding, 0), 0.0 if layer.bias is None else layer.bias)

        return self._padding and self._once(("encoder mask", _memory_of(layer.bias)), mask, "encoder_mask")

    def _mask(self, seen: ir.Value, added: Any) -> ir.Value:
        return self.add("Max", self.add("Where", seen, added, LOWEST), LOWEST)

    def _batched(self, x: ir.Value, names: list[str] | None = None) -> ir.Value:
        batched = self.add("Unsqueeze", x, [0])
        if names is not None:
            names.append(str(batched.name))
        return batched

    @property
    def _flat_positions(self) -> ir.Value:
        return self._once(self._positions, lambda: self._flat(self._positions), "positions")

    def _flat(self, ids: ir.Value) -> ir.Value:
        return self.add("Reshape", ids, [-1])

    def _once(self, key: Hashable, write: Callable[[], ir.Value], scope: str = "ids") -> ir.Value:
        """Write what several layers share, under its own scope, when it is first needed."""
        if key not in self._made:
            outer, self.scope = self.scope, scope
            self._made[key], self.scope = write(), outer
        return self._made[key]


def _memory_of(array: Array | None) -> Hashable:
    """What is equal for two arrays only if they are the same numbers in memory."""
    return None if array is None else (array.ctypes.data, array.shape, array.strides)


def _given(bias: Array | None) -> list[Array]:
    return [] if bias is None else [bias]
