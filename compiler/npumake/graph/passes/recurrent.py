"""Unrolls LSTM, GRU and RNN. The inputs of all steps are projected at once, and each step adds its state's share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.spelling import (
    Make,
    Unspellable,
    inputs_of,
    is_used,
    refuse,
    shape_of,
    spell_out,
    weights_of,
)
from npumake.numerics import Array

MOST_STEPS = 256
MOST_UNROLLED_WEIGHTS = 1 << 26
"""Each step has its own scales, and so its own copy of the weights."""
_DEFAULT_CURVES = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_CURVES = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
}
"""The activations that a layer may name, with the parameters that each takes from its lists."""

State = Sequence[ir.Value | None]
"""The hidden state, and an LSTM's cell. None stands for zeros."""
Curve = Callable[[ir.Value], ir.Value]


def unroll_recurrent_layers(model: ir.Model) -> bool:
    """Rewrite recurrent layers step by step, and return whether anything changed."""
    return spell_out(model, dict.fromkeys(_DEFAULT_CURVES, _layer))


def check_unrolled_size(steps: int, weights: int) -> None:
    """Leave a layer or a loop for the CPU if it has too many steps, or too many weights in all of them together."""
    remedy = "export it for a shorter sequence, with its state as an input and an output"
    if steps > MOST_STEPS:
        raise Unspellable("steps to unroll", f"{steps:,}", f"at most {MOST_STEPS}", remedy)
    if steps * weights > MOST_UNROLLED_WEIGHTS:
        raise Unspellable("unrolled weights", f"{steps * weights:,}", f"at most {MOST_UNROLLED_WEIGHTS:,}", remedy)


@dataclass
class _Direction:
    """One direction of a layer. Its weights and biases are indexed by gate, in ONNX's order."""

    make: Make
    x: ir.Value
    """[steps * batch, features]"""
    batch: int
    weights: Array
    recurrence: Array
    biases: Array
    """Those of the input, and those of the state."""
    peepholes: Array | None
    curves: Sequence[Curve]

    def __post_init__(self) -> None:
        self._projections: dict[int, ir.Value] = {}
        self._matrices = [self.make.constant(each.T) for each in self.recurrence]

    def projected(self, gate: int, step: int, *, both_biases: bool = True) -> ir.Value:
        if gate not in self._projections:
            product, bias = self.make("MatMul", self.x, self.weights[gate].T), self.biases[: 1 + both_biases, gate]
            self._projections[gate] = self.make.plus(product, bias.sum(0) if bias.any() else None)
        return self.make.take(self._projections[gate], range(step * self.batch, (step + 1) * self.batch), 0)

    def recurrent(self, gate: int, hidden: ir.Value) -> ir.Value:
        return self.make("MatMul", hidden, self._matrices[gate])

    def total(self, gate: int, step: int, hidden: ir.Value | None) -> ir.Value:
        projected = self.projected(gate, step)
        return self.make("Add", self.recurrent(gate, hidden), projected) if hidden else projected

    def activated(self, curve: int, total: ir.Value) -> ir.Value:
        clip = self.make.old.attributes.get_float("clip")
        return self.curves[curve](self.make("Clip", total, min=-clip, max=clip) if clip else total)


def _rnn_step(layer: _Direction, step: int, state: State) -> State:
    return [layer.activated(0, layer.total(0, step, state[0]))]


def _gru_step(layer: _Direction, step: int, state: State) -> State:
    make, (hidden,) = layer.make, state
    update = layer.activated(0, layer.total(0, step, hidden))
    bias = layer.biases[1, 2] if layer.biases[1, 2].any() else None
    if make.old.attributes.get_int("linear_before_reset"):
        total, own = (
            layer.projected(2, step, both_biases=False),
            make.plus(layer.recurrent(2, hidden), bias) if hidden else bias,
        )
        if own is not None:
            total = make("Add", make("Mul", layer.activated(0, layer.total(1, step, hidden)), own), total)
    else:
        total = layer.total(2, step, hidden and make("Mul", layer.activated(0, layer.total(1, step, hidden)), hidden))
    new = layer.activated(1, total)
    change = make("Sub", hidden, new) if hidden else make("Neg", new)
    return [make("Add", make("Mul", update, change), new)]


def _lstm_step(layer: _Direction, step: int, state: State) -> State:
    make, (hidden, cell) = layer.make, state

    def gate(index: int, seen: ir.Value | None) -> ir.Value:
        peephole = make("Mul", seen, layer.peepholes[index]) if seen and layer.peepholes is not None else None
        return layer.activated(0, make.plus(layer.total(index, step, hidden), peephole))

    entering = gate(0, cell)
    new = make("Mul", entering, layer.activated(1, layer.total(3, step, hidden)))
    if cell:
        kept = make("Sub", 1.0, entering) if make.old.attributes.get_int("input_forget") else gate(2, cell)
        new = make("Add", make("Mul", kept, cell), new)
    return [make("Mul", gate(1, new), layer.curves[2](new)), new]


_STEPS = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


def _layer(make: Make, node: ir.Node, rank: int) -> list[ir.Value | None] | None:
    x, w, r, b, lengths, first_hidden, first_cell, p = inputs_of(node, 8)
    refuse(layout=node.attributes.get_int("layout"))
    weights, recurrence = weights_of(w), weights_of(r)
    if not rank == weights.ndim == recurrence.ndim == 3:
        return None
    (steps, batch, features), (count, rows, size) = shape_of(x), recurrence.shape
    check_unrolled_size(steps, recurrence.size)
    biases = (weights_of(b) if b else np.zeros((count, 2 * rows))).reshape(count, 2, -1, size)
    flat, curves, within = (
        make.reshape(x, steps * batch, features),
        _curves(make, node, count),
        _within(make, lengths, steps),
    )
    sequences, finals = [], []
    for index in range(count):
        peepholes = weights_of(p)[index].reshape(3, size) if p else None
        by_gate = weights[index].reshape(-1, size, features), recurrence[index].reshape(-1, size, size)
        layer = _Direction(make, flat, batch, *by_gate, biases[index], peepholes, [*curves[index]])
        state = [_initial(make, each, index) for each in (first_hidden, first_cell)[: 1 + (node.op_type == "LSTM")]]
        is_reversed = index == 1 or node.attributes.get_string("direction") == "reverse"
        sequence, final = _run(layer, range(steps)[:: -1 if is_reversed else 1], state, within)
        sequences.append(make.reshape(make.concat(sequence, 0), steps, batch, size))
        finals.append(final)
    # The directions lie side by side, as nearly every reader of a bidirectional layer wants them.
    joined = make.transpose(make.reshape(make.concat(sequences, 2), steps, batch, count, size), 0, 2, 1, 3)
    ends = [
        make.reshape(make.concat([*filter(None, each)], 0), count, batch, size) for each in zip(*finals, strict=True)
    ]
    return [each if is_used(old) else None for old, each in zip(node.outputs, [joined, *ends], strict=False)]


def _run(layer: _Direction, order: range, state: State, within: ir.Value | None) -> tuple[list[ir.Value], State]:
    """Return the output of each step, in the order of time, and the last state. Past its length a sequence rests."""
    make, outputs = layer.make, {}
    for step in order:
        old, state = state, _STEPS[make.old.op_type](layer, step, state)
        if within:
            active = make.take(within, [step], 1)
            state = [make("Mul", each, active) for each in state]
        outputs[step] = state[0]
        if within:
            resting = make("Sub", 1.0, active)
            state = [make("Add", make("Mul", a, resting), b) if a else b for a, b in zip(old, state, strict=True)]
    return [*filter(None, (outputs[step] for step in sorted(order)))], state


def _initial(make: Make, state: ir.Value | None, direction: int) -> ir.Value | None:
    if state is None or ((array := constant_of(state)) is not None and not array[direction].any()):
        return None
    return make.reshape(make.take(state, [direction], 0), *shape_of(state)[1:])


def _within(make: Make, lengths: ir.Value | None, steps: int) -> ir.Value | None:
    """Return [batch, steps], with 1 up to each sequence's length and 0 after it, or None if all are whole."""
    if lengths is None or ((array := constant_of(lengths)) is not None and (array == steps).all()):
        return None
    real = partial(make, "Cast", to=ir.DataType.FLOAT)
    return real(make("Greater", real(make.reshape(lengths, -1, 1)), np.arange(steps, dtype=np.float32)))


def _curves(make: Make, node: ir.Node, directions: int) -> list[Sequence[Curve]]:
    defaults, known = _DEFAULT_CURVES[node.op_type], {op.lower(): op for op in _CURVES}
    names = [*(node.attributes.get_strings("activations") or defaults * directions)]
    refuse(**{f"the activation {name}": name.lower() not in known for name in names})
    lists: dict[str, Iterator[float]] = {
        key: iter(node.attributes.get_floats(f"activation_{key}", ())) for key in ("alpha", "beta")
    }
    ops = [known[name.lower()] for name in names]
    curves = [partial(make, op, **{key: next(lists[key], None) for key in _CURVES[op]}) for op in ops]
    return [curves[index * len(defaults) :] for index in range(directions)]
