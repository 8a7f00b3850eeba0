"""Ranks layers by how much their noise disturbs the outputs.

The quantizer's importances give a prediction for every layer. It can be far out, above all before a steep function, so
the effect of the likeliest layers is then measured.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from npumake.graph.model import Node
from npumake.numerics import Array, sqnr_db
from npumake.tune.analyze.effects import Effects

SUSPECTS = 8
"""Effects are measured for this many layers by their prediction, and this many by their own SQNR."""
MOST_NAMED = 3
"""How many layers are named for each part of the output."""


class NoiseCause(StrEnum):
    ROUNDING = "rounding"
    CLIPPING = "clipping"
    WEIGHTS = "weights"
    TABLE = "table"
    ARITHMETIC = "arithmetic"


@dataclass(frozen=True)
class LayerFacts:
    """What is known of the layer that writes a tensor before anything is run."""

    name: str
    kind: str
    table: Node | None
    """The node whose function is read from a table."""
    activation_bits: int
    weight_bits: int | None
    dead_channels: int


@dataclass(frozen=True)
class Measured:
    """One tensor's figures. Each array has an entry for each of `slots`, summed over the samples."""

    tensor: str
    layer: LayerFacts
    slots: Array
    count: Array
    saturated: Array
    """How many of the values clip."""
    signal: Array
    """The sum of the float model's squares. The noises are sums of squares too."""
    accumulated: Array
    added: Array
    """[cause, slot], in the order of `NoiseCause`."""
    disturbed: Sequence[Array]
    """For each sample, the float model's tensor with only this step's noise."""


@dataclass(frozen=True)
class LayerNoise:
    """One row of the analysis. docs/reference/analyze.md explains the figures."""

    name: str
    """The node that has the weights or, where the table is the main cause, the node whose function that holds."""
    kind: str
    table: str | None
    """The operator that is read from a table."""
    tensor: str
    activation_bits: int
    weight_bits: int | None
    added_sqnr_db: float
    accumulated_sqnr_db: float
    saturated: float
    channels: int
    clipped_channels: int
    dead_channels: int
    share: float
    share_is_measured: bool
    cause: NoiseCause
    shares: dict[NoiseCause, float]
    """`share`, divided among the causes."""


@dataclass(frozen=True)
class Share:
    name: str
    share: float


@dataclass(frozen=True)
class OutputNoise:
    """A tensor that is, or is joined into, an output of the body."""

    name: str
    sqnr_db: float
    noisiest: list[Share]


class Findings(NamedTuple):
    layers: list[LayerNoise]
    body_outputs: list[OutputNoise]


def rank(measuring: Iterable[Measured], parts: Mapping[str, Array], reach: Array, effects: Effects) -> Findings:
    """Give a row for each of `measuring`, in the same order, and the layers that disturb each output most.

    `parts` has the slots of each part of the outputs, and `reach` the importance of every slot, as [part, slot].
    """
    measured, predicted = _predict(measuring, reach)
    noise = _corrected(predicted, measured, list(parts), effects)
    rows = [_row(each, shares) for each, shares in zip(measured, _normalized(noise.sum(1)), strict=True)]

    signal, accumulated = np.zeros((2, reach.shape[1]))
    for each in measured:
        np.add.at(signal, each.slots, each.signal)
        np.add.at(accumulated, each.slots, each.accumulated)
    outputs = []
    for column, (name, part) in enumerate(parts.items()):
        shares = _normalized(noise[:, column]).sum(1)
        noisiest = [Share(rows[n].name, float(shares[n])) for n in np.argsort(-shares)[:MOST_NAMED] if shares[n] > 0]
        outputs.append(OutputNoise(name, sqnr_db(signal[part].sum(), accumulated[part].sum()), noisiest))
    return Findings(rows, outputs)


def _predict(measuring: Iterable[Measured], reach: Array) -> tuple[list[Measured], Array]:
    """Predict the noise at the outputs, as [layer, output, cause]. `reach` is the importance, as [output, slot].

    To save memory, only the suspects keep their disturbed tensors.
    """
    measured: list[Measured] = []
    predicted, suspicion = [], []
    for each in measuring:
        measured.append(each)
        predicted.append(reach[:, each.slots] @ (each.added / each.count).T)
        suspicion.append((predicted[-1].sum(), each.added.sum() / max(each.signal.sum(), 1e-300)))
        suspects = set(np.argsort(-np.array(suspicion), axis=0, kind="stable")[:SUSPECTS].flat)
        measured = [
            replace(m, disturbed=()) if m.disturbed and n not in suspects else m for n, m in enumerate(measured)
        ]
    return measured, np.reshape(predicted, (len(measured), len(reach), len(NoiseCause)))


def _corrected(predicted: Array, measured: Sequence[Measured], outputs: Sequence[str], effects: Effects) -> Array:
    """Put the suspects' measured effects in place of their predictions, and scale the others by the usual error."""
    found = {n: effects.of(each.tensor, each.disturbed) for n, each in enumerate(measured) if each.disturbed}
    noise = predicted.copy()
    for column, name in enumerate(outputs):
        totals = predicted[:, column].sum(1)
        known = {n: by_output[name] for n, by_output in found.items() if name in by_output}
        if ratios := [effect / totals[n] for n, effect in known.items() if totals[n] > 0]:
            noise[:, column] *= np.median(ratios)
        for n, effect in known.items():
            noise[n, column] = effect * _normalized(predicted[n, column] if totals[n] else measured[n].added.sum(1))
    return noise


def _normalized(noise: Array) -> Array:
    return np.asarray(noise / max(noise.sum(), 1e-300))


def _row(measured: Measured, shares: Array) -> LayerNoise:
    layer, cause, signal = measured.layer, list(NoiseCause)[shares.argmax()], measured.signal.sum()
    return LayerNoise(
        name=layer.table.name if cause == NoiseCause.TABLE and layer.table else layer.name,
        kind=layer.kind,
        table=layer.table.op if layer.table else None,
        tensor=measured.tensor,
        activation_bits=layer.activation_bits,
        weight_bits=layer.weight_bits,
        added_sqnr_db=sqnr_db(signal, measured.added.sum()),
        accumulated_sqnr_db=sqnr_db(signal, measured.accumulated.sum()),
        saturated=float(measured.saturated.sum() / measured.count.sum()),
        channels=len(np.unique(measured.slots)),
        clipped_channels=len(np.unique(measured.slots[measured.saturated > 0])),
        dead_channels=layer.dead_channels,
        share=float(shares.sum()),
        share_is_measured=bool(measured.disturbed),
        cause=cause,
        shares=dict(zip(NoiseCause, shares.tolist(), strict=True)),
    )
