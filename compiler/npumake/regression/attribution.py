"""Says which changes since the baseline can explain what one package's stages now give."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from npumake.fleet.keys.changes import changes
from npumake.fleet.keys.dependencies.values import dependencies_among
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.stages.table import STAGES
from npumake.report.regression.records import Cause

MAX_OF_A_KIND = 3
"""Samples and modules change by the dozen. Settings are all named."""

MEASURED_BY = {
    "npu_mac_share": "partition",
    "boundary": "partition",
    "latency_ms": "mxq",
    "npu_latency_ms": "mxq",
    "bytes": "mxq",
    "metric": "eval",
    "sqnr_db": "eval",
    "min_sqnr_db": "eval",
}
"""The stage of each of a package's figures."""

_HELD_OUT = re.compile(r"^(|order of the |setting )evaluation(?=[ .]sample)")


@dataclass(frozen=True)
class Lineage:
    """One package's steps by stage, in the baseline and now."""

    before: Mapping[str, Provenance]
    now: Mapping[str, Provenance]

    def causes(self, stages: Iterable[str]) -> tuple[Cause, ...]:
        """What changed in these stages and upstream of them, as far back as the files differ.

        A stage that gave the same files hides its own changes, and those before it, from all that follows.
        """
        reached = {stage for stage in stages if self._differs(stage)}
        for stage in reversed(STAGES.values()):
            if stage.name in reached:
                reached.update(filter(self._differs, stage.needs))
        return _abridged(dict.fromkeys(cause for stage in STAGES if stage in reached for cause in self._changes(stage)))

    def _differs(self, stage: str) -> bool:
        before, now = self.before.get(stage), self.now.get(stage)
        return bool(before or now) and not (before and now and before.files and before.files == now.files)

    def _changes(self, stage: str) -> Iterator[Cause]:
        """Nothing for a step that is on one side only, or could not be planned: all its ingredients would show."""
        before, now = _own_ingredients(self.before.get(stage)), _own_ingredients(self.now.get(stage))
        if now and not self.now[stage].files:  # A step that failed never came to read the rest.
            now = dependencies_among(before, now) | now
        for change in changes(before, now) if before and now else ():
            yield Cause(change.kind, change.text.removeprefix("setting "))

    def unplanned(self, stage: str) -> bool:
        """Whether the step's sources could not even be read now."""
        return not _own_ingredients(self.now.get(stage))


def _own_ingredients(trace: Provenance | None) -> dict[str, str]:
    """An evaluation on held-out samples reads the calibration's, which are then one cause and not two."""
    own = {name: value for name, value in trace.ingredients.items() if not name.startswith("stage ")} if trace else {}
    if own.get("setting evaluation.held_out") != "true":
        return own
    return {_HELD_OUT.sub(r"\1calibration", name): value for name, value in own.items()}


def _abridged(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    kinds = defaultdict(list)
    for cause in causes:
        kinds[cause.kind].append(cause)
    for kind, own in kinds.items():
        if kind != "setting" and len(own) > MAX_OF_A_KIND:
            named = MAX_OF_A_KIND - 1
            own[:] = [Cause(kind, f"{'; '.join(c.text for c in own[:named])}; and {len(own) - named} more changes")]
    return tuple(cause for own in kinds.values() for cause in own)
