"""A decoder language model as standard ONNX operators, from its sizes and weights.

An exporter would fix the count of tokens in hundreds of shapes. Here no node depends on it, so the one graph gives the
prefill and the decode program. Activations are [token, channel].
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npumake.frontends.writer import GraphWriter
from npumake.graph.interface import LOWEST
from npumake.graph.language import EMBEDDING, KEY_POSITIONS, LOGITS, POSITIONS, TOKENS, Decoder, Text
from npumake.graph.model import Graph
from npumake.graph.passes.convert import new_constant
from npumake.numerics import Array

OPSET = 23
"""The first with RMSNormalization."""
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu")


@dataclass(frozen=True)
class Linear:
    name: str
    weight: Array
    """[output, input]."""
    bias: Array | None = None


@dataclass(frozen=True)
class Norm:
    name: str
    weight: Array
    epsilon: float
    bias: Array | None = None
    """A layer normalization has one, and an RMS normalization none."""


@dataclass(frozen=True)
class DecoderBlock:
    name: str
    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    score_scale: float
    feed_forward_norm: Norm
    up: Linear
    down: Linear
    gate: Linear | None = None
    head_norms: tuple[Norm, Norm] | None = None
    """Of each head's query and key."""


@dataclass(frozen=True)
class Architecture:
    embedding: Array
    blocks: Sequence[DecoderBlock]
    final_norm: Norm
    head: Linear
    """Its weight is the embedding itself where the two are tied."""
    head_size: int
    activation: str
    position_embedding: Array | None = None
    rotation: tuple[Array, Array] | None = None
    """Else the cosines and sines of a rotary embedding, as [position, half a head]."""

    @property
    def positions(self) -> int:
        return len(self.rotation[0]) if self.rotation else len(np.asarray(self.position_embedding))


def decoder_graph(model: Architecture, tokens: int, text: Text) -> tuple[Graph, Mapping[str, str]]:
    """Build a decoder's ONNX graph from its architecture, and return it with its metadata."""
    writer = _DecoderWriter(model, tokens)
    x = writer.embedded
    for block in model.blocks:
        x = writer.feed_forward(writer.attention(x, block), block)
    logits = writer.add("Unsqueeze", writer.linear(writer.norm(x, model.final_norm), model.head), [0])
    logits.name = LOGITS
    decoder = Decoder(text, model.positions, writer.keys, writer.values, writer.along_keys)
    return writer.finished([logits]), decoder.metadata


class _DecoderWriter(GraphWriter):
    def __init__(self, model: Architecture, tokens: int) -> None:
        inputs = [ir.val(name, ir.DataType.INT64, [1, tokens]) for name in (TOKENS, POSITIONS)]
        super().__init__("decoder", inputs, OPSET)
        self._model, first, self.scope = model, model.blocks[0], "embedding"
        self._heads, self._shared_heads = (len(each.weight) // model.head_size for each in (first.query, first.key))
        self._group = self._heads // self._shared_heads
        self._table = new_constant(self.graph, EMBEDDING, model.embedding)
        ids, positions = (self.add("Reshape", each, [-1]) for each in inputs)
        self.embedded = self.add("Gather", self._table, ids)
        self.scope = "positions"
        if model.position_embedding is not None:
            self.embedded = self.add("Add", self.embedded, self.add("Gather", model.position_embedding, positions))
        if model.rotation:
            cos, sin = model.rotation
            tables = np.stack([cos, cos], 1), np.stack([-sin, sin], 1)
            self._cos, self._sin = (self.add("Gather", each[:, None], positions) for each in tables)
        self._mask = self._causal_mask(positions)
        self.keys, self.values, self.along_keys = list[str](), list[str](), [str(self._mask.name)]

    def _causal_mask(self, positions: ir.Value) -> ir.Value:
        self.scope = "mask"
        looked_at = self.add("Identity", positions)
        looked_at.name = KEY_POSITIONS
        rows = self.add("Reshape", self.add("Expand", self.add("Unsqueeze", positions, [1]), [1, self._group]), [-1, 1])
        return self.add("Max", self.add("Where", self.add("LessOrEqual", looked_at, rows), 0.0, LOWEST), LOWEST)

    def linear(self, x: ir.Value, layer: Linear) -> ir.Value:
        self.scope = layer.name
        weight = self._table if layer.weight is self._model.embedding else layer.weight
        return self.add("Gemm", x, weight, *([] if layer.bias is None else [layer.bias]), transB=1)

    def norm(self, x: ir.Value, layer: Norm) -> ir.Value:
        self.scope = layer.name
        if layer.bias is None:
            return self.add("RMSNormalization", x, layer.weight, epsilon=layer.epsilon)
        return self.add("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.epsilon)

    def attention(self, x: ir.Value, block: DecoderBlock) -> ir.Value:
        """Add attention. Query heads that share a key head are rows of one product, so the cache is read once."""
        size, shared, normed = self._model.head_size, self._shared_heads, self.norm(x, block.attention_norm)
        norms = block.head_norms or (None, None)
        query = self._by_head(self._rotated(self.linear(normed, block.query), self._heads, norms[0]), self._group)
        key = self._by_head(self._rotated(self.linear(normed, block.key), shared, norms[1]), 1)
        value = self._by_head(self.linear(normed, block.value), 1)
        self.scope = f"{block.name}.attention"
        rows, columns = self.add("Reshape", query, [1, shared, -1, size]), self.add("Transpose", key, perm=[0, 1, 3, 2])
        scores = self.add("Mul", self.add("MatMul", rows, columns), block.score_scale)
        weights = self.add("Softmax", self.add("Add", scores, self._mask), axis=-1)
        mixed = self.add("Reshape", self.add("MatMul", weights, value), [shared, -1, self._group * size])
        joined = self.add("Reshape", self.add("Transpose", mixed, perm=[1, 0, 2]), [-1, self._heads * size])
        self.keys.append(str(key.name))
        self.values.append(str(value.name))
        self.along_keys += [str(scores.name), str(weights.name)]
        return self.add("Add", self.linear(joined, block.output), x)

    def feed_forward(self, x: ir.Value, block: DecoderBlock) -> ir.Value:
        normed = self.norm(x, block.feed_forward_norm)
        hidden = self._activated(self.linear(normed, block.gate or block.up))
        if block.gate:
            up, self.scope = self.linear(normed, block.up), f"{block.name}.gating"
            hidden = self.add("Mul", hidden, up)
        return self.add("Add", self.linear(hidden, block.down), x)

    def _by_head(self, x: ir.Value, group: int) -> ir.Value:
        split = self.add("Reshape", x, [1, -1, self._shared_heads, group * self._model.head_size])
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def _rotated(self, x: ir.Value, heads: int, norm: Norm | None) -> ir.Value:
        if norm:
            x = self.norm(self.add("Reshape", x, [-1, heads, self._model.head_size]), norm)
        if not self._model.rotation:
            return x
        self.scope += ".rotary"
        halves = self.add("Reshape", x, [-1, heads, 2, self._model.head_size // 2])
        swapped = self.add("Slice", halves, [-1], [-3], [2], [-1])
        return self.add("Add", self.add("Mul", halves, self._cos), self.add("Mul", swapped, self._sin))

    def _activated(self, x: ir.Value) -> ir.Value:
        name = self._model.activation
        if name == "silu":
            return self.add("Mul", x, self.add("Sigmoid", x))
        return (
            self.add("Relu", x)
            if name == "relu"
            else self.add("Gelu", x, approximate="none" if name == "gelu" else "tanh")
        )
