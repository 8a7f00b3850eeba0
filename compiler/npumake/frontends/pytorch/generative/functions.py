"""PyTorch's functions as steps. A model that needs a further one costs an entry in `FUNCTIONS`.

Each takes the tape, the result and then the function's own arguments. Axes are counted from the last, since the graph
has no batch axis.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from npumake.frontends.pytorch.generative.tape import Projection, Tape, TapeStep, UnwritableError, array_of, unbatched

Function = Callable[..., TapeStep | list[TapeStep]]


def _same(tape: Tape, result: Any, x: Any, *_: Any, **__: Any) -> TapeStep:
    """A function that changes no element, nor their order."""
    if result.dtype != x.dtype or result.numel() != x.numel():
        raise UnwritableError("converts or repeats an activation")
    return tape.reshape(tape[x], unbatched(result.shape))


def _unary(op: str) -> Function:
    return lambda tape, result, x, inplace=False: tape.node(op, result, x)


def _binary(op: str, is_reflected: bool = False) -> Function:
    def step(tape: Tape, result: Any, left: Any, right: Any) -> TapeStep:
        if op in ("Mul", "Div") and isinstance(right, int | float) and right == 1 and not is_reflected:
            return tape[left]
        operands = [float(each) if isinstance(each, int) else each for each in (left, right)]
        return tape.node(op, result, *(operands[::-1] if is_reflected else operands))

    return step


def _silu(tape: Tape, result: Any, x: Any, inplace: bool = False) -> TapeStep:
    return tape.node("Mul", result, x, tape.node("Sigmoid", result, x))


def _gelu(tape: Tape, result: Any, x: Any, approximate: str = "none") -> TapeStep:
    return tape.node("Gelu", result, x, approximate=approximate)


def _rsqrt(tape: Tape, result: Any, x: Any) -> TapeStep:
    return tape.node("Reciprocal", result, tape.node("Sqrt", result, x))


def _clamp(tape: Tape, result: Any, x: Any, min: float | None = None, max: float | None = None) -> TapeStep:
    return tape.node("Clip", result, x, *(None if each is None else float(each) for each in (min, max)))


def _mean(tape: Tape, result: Any, x: Any, dim: int, keepdim: bool = False) -> TapeStep:
    if not keepdim:
        raise UnwritableError("takes a mean that drops its axis")
    return tape.node("ReduceMean", result, x, [_axis(tape, x, dim)])


def _layer_norm(
    tape: Tape, result: Any, x: Any, row: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> TapeStep:
    gain, offset = (
        np.full(row, plain, np.float32) if each is None else each for each, plain in ((weight, 1), (bias, 0))
    )
    return tape.node("LayerNormalization", result, x, gain, offset, axis=-len(row), epsilon=eps)


def _repeat_interleave(tape: Tape, result: Any, x: Any, repeats: int, dim: int) -> TapeStep:
    return tape.node("Gather", result, x, np.arange(x.shape[dim]).repeat(repeats), axis=_axis(tape, x, dim))


def _embedding(tape: Tape, result: Any, ids: Any, weight: Any, *_: Any, **__: Any) -> TapeStep:
    table = array_of(weight)
    return tape.step(unbatched(result.shape), [tape[ids]], lambda ids: tape.writer.embedding(table, ids))


def _linear(tape: Tape, result: Any, x: Any, weight: Any, bias: Any = None) -> TapeStep:
    if tape.find(weight) or tape.find(bias):
        raise UnwritableError("computes a layer's weights from its input")
    rows = tape.reshape(tape[x], (math.prod(x.shape[:-1]), x.shape[-1]))
    projection = Projection(rows, array_of(weight), None if bias is None else array_of(bias))
    return tape.reshape(_projected(tape, projection, tape.scope), unbatched(result.shape))


def _projected(tape: Tape, projection: Projection, scope: str) -> TapeStep:
    rows, weight, bias = projection

    def write(x: Any) -> Any:
        return tape.writer.linear(x, np.ascontiguousarray(weight), bias)

    return tape.step((rows.shape[0], len(weight)), [rows], write, projection=projection, scope=scope)


def _conv1d(tape: Tape, result: Any, x: Any, weight: Any, bias: Any, *options: Any) -> TapeStep:
    if tape[x].is_per_token:
        raise UnwritableError("convolves over its tokens")
    (stride,), (padding,), (dilation,), groups = options
    constants = [array_of(each) for each in (weight, bias) if each is not None]
    window = {"strides": [stride], "pads": [padding] * 2, "dilations": [dilation], "group": groups}
    batched = tape.reshape(tape[x], tuple(x.shape))
    step = tape.step(tuple(result.shape), [batched], lambda x: tape.writer.add("Conv", x, *constants, **window))
    return tape.reshape(step, unbatched(result.shape))


def _permute(tape: Tape, result: Any, x: Any, *order: Any) -> TapeStep:
    axes = [axis % x.ndim for axis in np.ravel(order).tolist()]
    if (dropped := x.ndim - len(tape[x].shape)) and axes[0]:
        raise UnwritableError("moves its batch axis")
    return tape.node("Transpose", result, x, perm=[axis - dropped for axis in axes[dropped:]])


def _transpose(tape: Tape, result: Any, x: Any, first: int, second: int) -> TapeStep:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return _permute(tape, result, x, *order)


def _axis(tape: Tape, x: Any, dim: int) -> int:
    """An axis from the last, on which the function may act, since it is not that of the tokens."""
    if (step := tape.find(x)) and step.is_per_token and x.shape[dim] % tape.tokens == 0:
        raise UnwritableError("mixes its tokens outside attention")
    return int(dim % x.ndim - x.ndim)


def _sliced(tape: Tape, step: TapeStep, axis: int, part: range) -> TapeStep:
    """Part of an axis. Each part of a fused projection becomes a layer, so that it can have its own bit widths."""
    if axis == -1 and step.projection:
        (rows, weight, bias), picked = step.projection, slice(part.start, part.stop, part.step)
        projection = Projection(rows, weight[picked], None if bias is None else bias[picked])
        return _projected(tape, projection, f"{step.scope}.from_{part.start}")
    shape, bounds = list(step.shape), ([part.start], [part.stop], [axis], [part.step])
    shape[axis] = len(part)
    return tape.step(tuple(shape), [step], lambda x: tape.writer.add("Slice", x, *bounds))


def _index(tape: Tape, result: Any, x: Any, index: Any) -> TapeStep:
    parts = [each for each in (index if isinstance(index, tuple) else (index,)) if each is not None]
    if not all(each is ... or isinstance(each, slice | int) for each in parts):
        raise UnwritableError("indexes by a tensor")
    if ... in parts:
        parts[parts.index(...) : parts.index(...) + 1] = [slice(None)] * (x.ndim + 1 - len(parts))
    step = tape[x]
    for dim, (size, part) in enumerate(zip(x.shape, parts, strict=False)):
        picked = range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        step = step if len(picked) == size else _sliced(tape, step, _axis(tape, x, dim), picked)
    return tape.reshape(step, unbatched(result.shape))


def _split(tape: Tape, results: Sequence[Any], x: Any, _: Any = None, dim: int = 0, **__: Any) -> list[TapeStep]:
    edges = [0, *accumulate(each.shape[dim] for each in results)]
    return [_sliced(tape, tape[x], _axis(tape, x, dim), range(*edges[n : n + 2])) for n in range(len(results))]


def _cat(tape: Tape, result: Any, parts: Sequence[Any], dim: int = 0) -> TapeStep:
    kept = [each for each in parts if each.numel()]
    return tape[kept[0]] if len(kept) == 1 else tape.node("Concat", result, *kept, axis=_axis(tape, kept[0], dim))


def _stack(tape: Tape, result: Any, parts: Sequence[Any], dim: int = 0) -> TapeStep:
    spaced = (tape.reshape(tape[each], unbatched(each.unsqueeze(dim).shape)) for each in parts)
    return tape.node("Concat", result, *spaced, axis=dim % result.ndim - result.ndim)


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("clone", "contiguous", "dropout", "float", "to", "type_as"), _same),
    **dict.fromkeys(("expand", "flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"), _same),
    **{op.lower(): _unary(op) for op in ("Erf", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh")},
    **{op.lower(): _binary(op) for op in ("Add", "Div", "Mul", "Pow", "Sub")},
    "addmm": lambda tape, result, bias, x, weight: _linear(tape, result, x, weight.T, bias),
    "cat": _cat,
    "chunk": _split,
    "clamp": _clamp,
    "conv1d": _conv1d,
    "embedding": _embedding,
    "gelu": _gelu,
    "getitem": _index,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "mean": _mean,
    "permute": _permute,
    "repeat_interleave": _repeat_interleave,
    "rsqrt": _rsqrt,
    "rsub": _binary("Sub", is_reflected=True),
    "silu": _silu,
    "split": _split,
    "square": lambda tape, result, x: tape.node("Pow", result, x, 2.0),
    "stack": _stack,
    "transpose": _transpose,
}
"""By name, without the underscores of an operator or of a variant that works in place."""
