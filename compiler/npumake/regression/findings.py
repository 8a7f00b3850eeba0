"""What differs between one package's result in the baseline and now, and why."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from npumake.config.gates import figure_of
from npumake.errors import listing
from npumake.regression.attribution import Lineage
from npumake.regression.drift import largest_drift
from npumake.regression.snapshot import Failure, PackageResult
from npumake.report.regression.figures import FIGURES, Figure
from npumake.report.regression.records import Cause, Direction, Finding

_SCORES = ("accuracy", "perplexity", "wer")
_USUALLY_EQUAL = {"worst_sqnr": "sqnr", "npu_latency": "latency"}
_UNKNOWN = Cause("unknown", "no source, setting or version changed, so suspect the machine: its CPU, memory or disk")
_NO_MANIFEST = Cause("setting", "the manifest, or a file that it extends, can no longer be used")
_NO_MODEL = Cause("model", "its source can no longer be read")
_NO_DATA = Cause("data", "its samples or labels can no longer be read")


@dataclass(frozen=True)
class Tolerances:
    figures: Mapping[str, float]
    """By key, in the figure's unit of change."""
    drift: float
    """In per cent of an output's root mean square."""
    any_boundary: bool = False


@dataclass(frozen=True)
class Pair:
    before: PackageResult
    now: PackageResult
    lineage: Lineage
    tolerances: Tolerances
    has_target: bool
    """Whether the build got as far as knowing the package's target."""

    def findings(self) -> list[Finding]:
        moves = [finding for figure in FIGURES.values() if figure.is_judged and (finding := self._move(figure))]
        losses = (each for each in moves if each.subject in _SCORES and each.direction == "worse")
        found = [
            *self._status(),
            *moves,
            *(part for each in losses for part in self._split(each)),
            *self._drift(),
            *self._boundary(),
        ]
        return [replace(f, causes=(_UNKNOWN,)) if f.direction == "worse" and not f.causes else f for f in found]

    def _status(self) -> Iterator[Finding]:
        before, now = self.before.failure, self.now.failure
        if before and now:
            then = "as in the baseline" if before.where == now.where else f"and in the baseline failed {before.where}"
            text = f"fails {now.where}, {then}"
            if before.gates and not now.gates:  # It was built then, and only withheld.
                yield Finding("status", "worse", text, self._unreadable(now) or self._behind(now))
            else:
                yield Finding("status", "neither", text)
        elif now:
            yield Finding("status", "worse", f"fails {now.where}", self._unreadable(now) or self._behind(now))
        elif before:
            yield Finding("status", "better", f"no longer fails {before.where}", self._behind(before))

    def _unreadable(self, failure: Failure) -> tuple[Cause, ...]:
        """Name what could not be read, for a step that was not planned and so has no ingredients to compare."""
        if not self.lineage.unplanned(failure.stage):
            return ()
        if failure.stage != "import":
            return (_NO_DATA,)
        return (_NO_MODEL,) if self.has_target else (_NO_MANIFEST,)

    def _behind(self, failure: Failure) -> tuple[Cause, ...]:
        if not failure.gates:
            return self.lineage.causes([failure.stage])
        limits = [(gate, self.before.gates.get(gate), self.now.gates.get(gate)) for gate in failure.gates]
        edits = [
            Cause("setting", _gate_edit(gate, old, new) + self.lineage.where(f"gates.{gate}"))
            for gate, old, new in limits
            if old != new
        ]
        return (*edits, *self.lineage.behind(map(figure_of, self._judged(failure.gates))))

    def _judged(self, gates: list[str]) -> list[str]:
        """Those gates whose figure moved at all. Where it did not, the limit alone is to blame."""
        moved = {f.source for key, f in FIGURES.items() if self.before.values.get(key) != self.now.values.get(key)}
        return [
            gate
            for gate in gates
            if figure_of(gate) in moved or self.before.gates.get(gate) == self.now.gates.get(gate)
        ]

    def _move(self, figure: Figure) -> Finding | None:
        before, now = self.before.values.get(figure.key), self.now.values.get(figure.key)
        label = figure.label
        if figure.key == "accuracy":
            label, now = f"accuracy ({self.before.metric})", now if self.before.metric == self.now.metric else None
        if figure.key == "wer" and self.before.is_labelled != self.now.is_labelled:
            label, now = f"{label} against {'transcripts' if self.before.is_labelled else 'the float model'}", None
        if before is None or (now is None and self.now.failure) or self._repeats_another(figure):
            return None
        if now is None:
            return self._finding(figure.key, figure.source, "worse", f"{label} is no longer measured")
        loss, tolerance = figure.loss(before, now), self.tolerances.figures[figure.key]
        if abs(loss) <= tolerance:
            return None
        amounts = figure.change_text(before, now) + (f"; tolerance {figure.amount_text(tolerance)}" if loss > 0 else "")
        text = f"{label} {'rose' if now > before else 'fell'} from {figure.text(before)} to {figure.text(now)}"
        return self._finding(figure.key, figure.source, "worse" if loss > 0 else "better", f"{text} ({amounts})")

    def _split(self, move: Finding) -> Iterator[Finding]:
        """Divide a loss of score between the float model and quantization, each with what can have caused it."""
        figure, before, now = FIGURES[move.subject], self.before.float_score, self.now.float_score
        if before is None or now is None or self.before.metric != self.now.metric:
            return
        amount, own = figure.amount_text, f"the float model's {figure.label}"
        if (loss := figure.loss(before, now)) > 0:
            text = f"{amount(loss)} of that is {own}, which went from {figure.text(before)} to {figure.text(now)}"
            yield Finding("float_model", "worse", text, self.lineage.behind_float())
        else:
            yield Finding("float_model", "neither", f"{own} is no worse: {figure.text(now)}", move.causes)
        old, new = figure.loss(before, self.before.values[figure.key]), figure.loss(now, self.now.values[figure.key])
        if new > old:
            text = f"{amount(new - old)} of that is quantization, whose cost rose from {amount(old)} to {amount(new)}"
            yield Finding("quantization", "worse", text, move.causes)
        else:
            yield Finding("quantization", "neither", f"quantization costs no more: {amount(new)}", move.causes)

    def _drift(self) -> Iterator[Finding]:
        if not (self.before.sketch and self.now.sketch):
            return
        if (drift := largest_drift(self.before.sketch, self.now.sketch)) is None:
            text = "drift cannot be measured, since none of the baseline's sketched samples is still evaluated"
            yield Finding("drift", "neither", text, self.lineage.behind_float())
            return
        if drift.percent <= (tolerance := self.tolerances.drift * drift.leeway):
            return
        if math.isinf(drift.percent):
            text = f'the output "{drift.tensor}" changed from {drift.shapes[0]} to {drift.shapes[1]}, or in its type'
        else:
            amounts = f"{drift.percent:.3g}% on {drift.samples} of the same samples (tolerance {tolerance:g}%)"
            part = "a channel of " if drift.is_of_a_channel else ""
            text = f'{part}the float model\'s "{drift.tensor}" drifted by {amounts}'
        if self._is_no_worse():
            yield Finding(
                "drift", "neither", f"{text}, but its {self.now.metric} is no worse", self.lineage.behind_float()
            )
        else:
            yield Finding("drift", "worse", text, self.lineage.behind_float())

    def _is_no_worse(self) -> bool:
        """Whether a score on labels vouches for the package."""
        sides, key = (self.before, self.now), "wer" if "wer" in self.before.values else "accuracy"
        if self.before.metric != self.now.metric or not all(s.is_labelled and key in s.values for s in sides):
            return False
        move = self._move(FIGURES[key])
        return move is None or move.direction == "better"

    def _repeats_another(self, figure: Figure) -> bool:
        """Most models have one output, which is then also the worst; and many run on the NPU alone."""
        other, sides = _USUALLY_EQUAL.get(figure.key), (self.before.values, self.now.values)
        return other is not None and all(each.get(figure.key) == each.get(other) for each in sides)

    def _boundary(self) -> Iterator[Finding]:
        """Applications are written against these tensors. A body that grew cannot help moving them, though."""
        before, now = self.before.boundary, self.now.boundary
        if before is None or now is None or sorted(before) == sorted(now):
            return
        lost, gained = [t for t in before if t not in now], [t for t in now if t not in before]
        parts = [
            f"{verb} {listing(tensors, most=3)}" for verb, tensors in (("lost", lost), ("gained", gained)) if tensors
        ]
        share = self._move(FIGURES["npu_share"])
        excused = self.tolerances.any_boundary or (share and share.direction == "better")
        text = f"the NPU body's boundary {' and '.join(parts)}"
        yield self._finding("boundary", "boundary", "neither" if excused else "worse", text)

    def _finding(self, subject: str, source: str, direction: Direction, text: str) -> Finding:
        return Finding(subject, direction, text, self.lineage.behind([source]))


def _gate_edit(gate: str, old: float | None, new: float | None) -> str:
    if old is None or new is None:
        return f"gates.{gate} was added: {new}" if old is None else f"gates.{gate} was removed: it was {old}"
    return f"gates.{gate} changed from {old} to {new}"
