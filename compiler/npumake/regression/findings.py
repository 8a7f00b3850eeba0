"""What differs between one package's result in the baseline and now, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from npumake.config.gates import figure_of
from npumake.errors import listing
from npumake.regression.attribution import Lineage
from npumake.regression.snapshot import Failure, PackageResult
from npumake.report.regression.figures import FIGURES, Figure
from npumake.report.regression.records import Cause, Direction, Finding

_USUALLY_EQUAL = {"worst_sqnr": "sqnr", "npu_latency": "latency"}
_UNKNOWN = Cause("unknown", "no source, setting or version changed, so suspect the machine: its CPU, memory or disk")
_NO_MANIFEST = Cause("setting", "the manifest, or a file that it extends, can no longer be used")
_NO_MODEL = Cause("model", "its source can no longer be read")
_NO_DATA = Cause("data", "its samples or labels can no longer be read")


@dataclass(frozen=True)
class Tolerances:
    figures: Mapping[str, float]
    """By key, in the figure's unit of change."""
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
        found = [*self._status(), *moves, *self._boundary()]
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
        edits = [Cause("setting", _gate_edit(gate, old, new)) for gate, old, new in limits if old != new]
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
        return f"gates.{gate} was {'added' if old is None else 'removed'}"
    return f"gates.{gate} changed from {old} to {new}"
