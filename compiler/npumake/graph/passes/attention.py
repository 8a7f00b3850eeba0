"""Spells out ONNX's and onnxruntime's attention operators with products, a mask and a softmax."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from npumake.graph.interface import LOWEST
from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.rotary import merged_heads, rotated, split_heads
from npumake.graph.passes.spelling import (
    Make,
    Recipe,
    inputs_of,
    refuse,
    required,
    shape_of,
    spell_out,
    weights_of,
)
from npumake.numerics import Array

Results = list[ir.Value | None]
Mask = ir.Value | Array | None


def spell_out_attention(model: ir.Model) -> bool:
    """Rewrite attention operators, and return whether anything changed. `gather_masks` then takes their masks."""
    return spell_out(model, _RECIPES)


def _scores(make: Make, q: ir.Value, k: ir.Value) -> ir.Value:
    """Queries and keys are [batch, heads, tokens, depth]."""
    attributes, (_, heads, _, depth) = make.old.attributes, shape_of(q)
    scores = make("MatMul", q, make.transpose(_repeated(make, k, heads), 0, 1, 3, 2))
    scale = attributes.get_float("scale") or depth**-0.5
    if cap := attributes.get_float("softcap"):
        return make.scaled(make("Tanh", make.scaled(scores, scale / cap)), cap)
    return make.scaled(scores, scale)


def _repeated(make: Make, x: ir.Value, heads: int) -> ir.Value:
    """Give each head of the queries the keys or the values of its group."""
    return make.take(x, [head * shape_of(x)[1] // heads for head in range(heads)], 1)


def _attended(make: Make, scores: ir.Value, masks: Sequence[Mask], v: ir.Value) -> ir.Value:
    probabilities = make("Softmax", reduce(make.plus, masks, scores), axis=3)
    return make("MatMul", probabilities, _repeated(make, v, shape_of(scores)[1]))


def _cached(make: Make, past: ir.Value | None, new: ir.Value) -> ir.Value:
    is_empty = past is None or (past.shape is not None and 0 in past.shape.dims)
    return new if past is None or is_empty else make.concat([past, new], 2)


def _band(queries: int, keys: int, offset: int, left: int, right: int, fill: float = LOWEST) -> Array | None:
    """Mask the keys further than `left` before or `right` after a query, which is `offset` keys in. -1 is no bound."""
    ahead = np.arange(keys) - np.arange(offset, offset + queries)[:, None]
    hidden = ((ahead > right) & (right >= 0)) | ((-ahead > left) & (left >= 0))
    return np.where(hidden, fill, 0.0) if hidden.any() else None


def _moving_band(make: Make, lengths: ir.Value, queries: int, keys: int, left: int, right: int) -> list[Mask]:
    """Make the masks of `_band` for queries that are the last tokens within each sequence's length."""
    ahead_of_end = np.arange(keys, dtype=np.float32) - np.arange(-queries, 0)[:, None]
    ahead = make("Sub", ahead_of_end, make.reshape(_real(make, lengths), -1, 1, 1, 1))
    bounds = (("Less", right + 1.0, right), ("Greater", -left - 1.0, left))
    return [_hiding(make, make(op, ahead, edge), LOWEST) for op, edge, given in bounds if given >= 0]


def _hiding(make: Make, seen: ir.Value, fill: float) -> ir.Value:
    return make("Where", seen, 0.0, fill)


def _real(make: Make, x: ir.Value) -> ir.Value:
    return make("Cast", x, to=ir.DataType.FLOAT)


def _first_keys(make: Make, lengths: ir.Value, keys: int) -> ir.Value:
    """Return [batch, 1, 1, keys], which is true for the keys before each sequence's length."""
    return make("Greater", make.reshape(_real(make, lengths), -1, 1, 1, 1), np.arange(keys, dtype=np.float32))


def _standard(make: Make, node: ir.Node, rank: int) -> Results:
    (q, k, v), (mask, past_keys, past_values, lengths) = required(node, 3), inputs_of(node, 7)[3:]
    number, is_causal = node.attributes.get_int, node.attributes.get_int("is_causal")
    left, right = number("left_window_size", -1), 0 if is_causal else number("right_window_size", -1)
    if rank == 3:
        q = split_heads(make, q, number("q_num_heads", 1))
        k, v = (split_heads(make, each, number("kv_num_heads", 1)) for each in (k, v))
    new, k, v = shape_of(k)[2], _cached(make, past_keys, k), _cached(make, past_values, v)
    queries, keys = shape_of(q)[2], shape_of(k)[2]
    if mask and mask.dtype == ir.DataType.BOOL:
        mask = _hiding(make, mask, LOWEST)
    if mask and (missing := keys - shape_of(mask)[-1]):
        mask = make.concat([mask, np.full((*shape_of(mask)[:-1], missing), LOWEST)], len(shape_of(mask)) - 1)
    padding = lengths and _hiding(make, _first_keys(make, lengths, keys), LOWEST)
    bands = _moving_band(make, lengths, queries, keys, left, right) if lengths else []
    masks = [mask, padding, *(bands or [_band(queries, keys, keys - new, left, right)])]
    y = _attended(make, _scores(make, q, k), masks, v)
    if mask or padding or (left >= 0 and masks[-1] is not None):  # A query that may see no key gives zeros.
        total = reduce(make.plus, masks, make.constant(np.zeros((1, 1, 1, 1))))
        y = make("Mul", y, _real(make, make("Greater", make("ReduceMax", total, axes=[3]), LOWEST / 2)))
    return [merged_heads(make, y) if rank == 3 else y, k, v]


def _padding(make: Make, mask: ir.Value | None, batch: int, keys: int) -> Mask:
    """onnxruntime's masks are integers: each sequence's length, or 1 for each key that may be seen."""
    if mask is None:
        return None
    shape = shape_of(mask)
    refuse(**{f"a mask of {list(shape)}": len(shape) > 3 or (len(shape) == 1 and shape != (batch,))})
    if len(shape) == 1:
        seen = _first_keys(make, mask, keys)
    else:
        seen = make("Greater", make.reshape(_real(make, mask), shape[0], 1, -1, shape[-1]), 0.0)
    return _hiding(make, seen, make.old.attributes.get_float("mask_filter_value", -10000.0))


def _contributed(make: Make, q: ir.Value, k: ir.Value, v: ir.Value, mask: ir.Value | None, bias: Mask) -> ir.Value:
    (batch, _, queries, _), keys = shape_of(q), shape_of(k)[2]
    causal = _band(queries, keys, keys - queries, -1, 0) if make.old.attributes.get_int("unidirectional") else None
    return merged_heads(
        make, _attended(make, _scores(make, q, k), [bias, _padding(make, mask, batch, keys), causal], v)
    )


def _projecting(make: Make, node: ir.Node, _: int) -> Results:
    x, w, b, mask, past, bias, past_length = inputs_of(node, 7)
    refuse(do_rotary=node.attributes.get_int("do_rotary"), past_sequence_length=past_length)
    weights, heads = weights_of(w), node.attributes.get_int("num_heads", 1)
    edges = np.cumsum(node.attributes.get_ints("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3)[:2]
    biases = np.split(weights_of(b), edges) if b else [None] * 3
    q, k, v = (
        split_heads(make, make.plus(make("MatMul", x, matrix), vector), heads)
        for matrix, vector in zip(np.split(weights, edges, 1), biases, strict=True)
    )
    if past and not (past.shape is not None and 0 in past.shape.dims):
        k, v = (
            _cached(make, make.reshape(make.take(past, [side], 0), *shape_of(past)[1:]), new)
            for side, new in enumerate((k, v))
        )
    present = None
    if len(node.outputs) > 1 and shape_of(k) == shape_of(v):
        present = make.concat([make.reshape(each, 1, *shape_of(each)) for each in (k, v)], 0)
    return [_contributed(make, q, k, v, mask, bias), present]


def _multi_head(make: Make, node: ir.Node, rank: int) -> Results:
    q, k, v, b, mask, bias, past_keys, past_values, past_length, indirection = inputs_of(node, 10)
    refuse(packed_inputs=rank != 3 or not v, past_sequence_length=past_length, cache_indirection=indirection)
    heads, width = node.attributes.get_int("num_heads", 1), shape_of(q)[2]
    biases = np.split(weights_of(b), [width, 2 * width]) if b else [None] * 3
    q, k, v = (
        x if len(shape_of(x)) == 4 else split_heads(make, make.plus(x, vector), heads)
        for x, vector in zip(required(node, 3), biases, strict=True)
    )
    k, v = _cached(make, past_keys, k), _cached(make, past_values, v)
    return [_contributed(make, q, k, v, mask, bias), k, v]


def _grouped(make: Make, node: ir.Node, _: int) -> Results:
    """GroupQueryAttention over a cache that is full, which is so when its lengths are constants that say so."""
    packed, key, _value, past_keys, past_values, lasts, total, cos, sin, *others = inputs_of(node, 17)
    number, heads = node.attributes.get_int, node.attributes.get_int("num_heads", 1)
    refuse(**{f'the input "{each.name}"': True for each in filter(None, others)})
    refuse(**{name: number(name, 0) > 0 for name in ("smooth_softmax", "sliding_window_cache", "kv_cache_bit_width")})
    counts = [heads, *[number("kv_num_heads", 1)] * 2]
    if key:
        q, k, v = (split_heads(make, x, count) for x, count in zip(required(node, 3), counts, strict=True))
    else:
        assert packed is not None
        every, edges = split_heads(make, packed, sum(counts)), np.cumsum([0, *counts]).tolist()
        q, k, v = (make.take(every, range(*edges[side : side + 2]), 1) for side in range(3))
    queries, keys = shape_of(q)[2], int(weights_of(total).item())
    if number("do_rotary"):
        cos, sin = (make.constant(weights_of(each)[None, keys - queries : keys]) for each in (cos, sin))
        q, k = (rotated(make, x, cos, sin, bool(number("rotary_interleaved"))) for x in (q, k))
    k, v = _cached(make, past_keys, k), _cached(make, past_values, v)
    refuse(padding=shape_of(k)[2] != keys or (weights_of(lasts) != keys - 1).any())
    left = max(number("local_window_size", -1) - 1, -1)
    band = _band(queries, keys, keys - queries, left, 0 if number("causal", 1) else -1)
    return [merged_heads(make, _attended(make, _scores(make, q, k), [band], v)), k, v]


def drop_unit_factors(model: ir.Model) -> bool:
    """Remove the guard of an attention whose constant mask leaves every query a key. Return whether any went."""
    return spell_out(model, {"Mul": _unit_factor})


def _unit_factor(make: Make, node: ir.Node, _: int) -> ir.Value | None:
    x, factor = node.inputs[0], constant_of(node.inputs[1])
    is_unit = factor is not None and factor.ndim > 1 and (factor == 1).all()
    return x if is_unit and x and x.shape == node.outputs[0].shape else None


_RECIPES: dict[str, Recipe] = {
    "Attention": _standard,
    "com.microsoft.Attention": _projecting,
    "com.microsoft.GroupQueryAttention": _grouped,
    "com.microsoft.MultiHeadAttention": _multi_head,
}
