"""Spells out rotary position embeddings: each channel times a cosine, plus its partner times a sine."""

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.spelling import Make, inputs_of, refuse, required, shape_of, spell_out


def spell_out_rotary_embeddings(model: ir.Model) -> bool:
    """Rewrite ONNX's and onnxruntime's RotaryEmbedding, and return whether anything changed."""
    return spell_out(model, {"RotaryEmbedding": _standard, "com.microsoft.RotaryEmbedding": _contributed})


def split_heads(make: Make, x: ir.Value, heads: int) -> ir.Value:
    """From [batch, tokens, heads * depth] to [batch, heads, tokens, depth]."""
    return make.transpose(make.reshape(x, *shape_of(x)[:2], heads, -1), 0, 2, 1, 3)


def merged_heads(make: Make, x: ir.Value) -> ir.Value:
    batch, heads, tokens, depth = shape_of(x)
    return make.reshape(make.transpose(x, 0, 2, 1, 3), batch, tokens, heads * depth)


def rotated(make: Make, x: ir.Value, cos: ir.Value, sin: ir.Value, is_interleaved: bool) -> ir.Value:
    """Rotate the first pairs of channels of [batch, heads, tokens, depth], by angles of [batch, tokens, pairs]."""
    (batch, tokens, pairs), depth = shape_of(cos), shape_of(x)[3]
    channels = np.arange(2 * pairs)
    pair, side = divmod(channels, 2) if is_interleaved else divmod(channels, pairs)[::-1]
    cos, sin = (make.reshape(make.take(each, pair.tolist(), 2), batch, 1, tokens, -1) for each in (cos, sin))
    partners = make.take(x, (channels + (1 - 2 * side) * (1 if is_interleaved else pairs)).tolist(), 3)
    turned = make("Mul", partners, make("Mul", sin, 2.0 * side - 1))
    y = make("Add", make("Mul", make.take(x, range(2 * pairs), 3), cos), turned)
    return make.concat([y, make.take(x, range(2 * pairs, depth), 3)], 3) if depth > 2 * pairs else y


def _embedded(make: Make, x: ir.Value, caches: list[ir.Value], positions: ir.Value | None) -> ir.Value:
    number, shape = make.old.attributes.get_int, shape_of(x)
    pairs = number("rotary_embedding_dim", 0) // 2 or shape_of(caches[0])[-1]
    angles = [make("Gather", cache, positions, axis=0) if positions else cache for cache in caches]
    cos, sin = (make.take(each, range(pairs), 2) for each in angles)
    if len(shape) == 4:
        return rotated(make, x, cos, sin, bool(number("interleaved")))
    heads = split_heads(make, x, number("num_heads") or shape[2] // (2 * pairs))
    return merged_heads(make, rotated(make, heads, cos, sin, bool(number("interleaved"))))


def _standard(make: Make, node: ir.Node, _: int) -> ir.Value:
    x, *caches = required(node, 3)
    return _embedded(make, x, caches, inputs_of(node, 4)[3])


def _contributed(make: Make, node: ir.Node, _: int) -> ir.Value:
    x, positions, *caches = required(node, 4)
    refuse(is_packed_batching=node.attributes.get_int("is_packed_batching"))
    if len(shape_of(positions)) < 2:  # It is the first token's position.
        positions = make("Add", positions, np.arange(shape_of(x)[-2], dtype=np.int64)[None])
    return _embedded(make, x, caches, positions)
