"""Says which changes since the baseline can explain what one package's stages now give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from npumake.fleet.keys.changes import changes
from npumake.fleet.keys.dependencies.values import dependencies_among
from npumake.fleet.keys.ingredients import (
    CALIBRATION,
    EVALUATION,
    HELD_OUT_FOR_EVALUATION,
    Ingredient,
    IngredientKind,
    Ingredients,
)
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.manifest.origins import origin_of
from npumake.fleet.stages.table import STAGES
from npumake.report.regression.records import Cause

MAX_OF_A_KIND = 3
"""Samples and modules change by the dozen. Settings are all named."""

MEASURED_BY = {
    "npu_mac_share": "partition",
    "boundary": "partition",
    "latency_ms": "mxq",
    "npu_latency_ms": "mxq",
    "sram_bytes": "mxq",
    "bytes": "mxq",
    "metric": "eval",
    "sqnr_db": "eval",
    "min_sqnr_db": "eval",
}
"""The stage of each of a package's figures."""
_TOWARDS_THE_PACKAGE = ("mxq", "mblt", "import")
"""The latest first."""


@dataclass(frozen=True)
class Lineage:
    """One package's steps by stage, in the baseline and now."""

    before: Mapping[str, Provenance]
    now: Mapping[str, Provenance]
    origins: tuple[Mapping[str, str], Mapping[str, str]]
    """The files that gave its settings and sources, in the baseline and now."""

    def causes(self, stages: Iterable[str]) -> tuple[Cause, ...]:
        """What changed in these stages and upstream of them, as far back as the files differ.

        A stage that gave the same files hides its own changes, and those before it, from all that follows.
        """
        reached = {stage for stage in stages if self._differs(stage)}
        for stage in reversed(STAGES.values()):
            if stage.name in reached:
                reached.update(filter(self._differs, stage.needs))
        return _abridged(dict.fromkeys(cause for stage in STAGES if stage in reached for cause in self._changes(stage)))

    def behind(self, figures: Iterable[str]) -> tuple[Cause, ...]:
        """What can have moved these figures. A vendor's compiler, or the statistics, may overrule the partition."""
        stages = [MEASURED_BY[each] for each in figures]
        return self.causes(stages) or (self.causes(["mxq"]) if "partition" in stages else ())

    def behind_float(self) -> tuple[Cause, ...]:
        """What can have moved the float model's outputs or its score. No choice of the quantizer's can."""
        return _abridged(
            dict.fromkeys(c for stage in ("import", "eval") if self._differs(stage) for c in self._changes(stage))
        )

    @property
    def changed_package(self) -> str | None:
        """The last stage up to the package that both builds reached, if its files differ."""
        both = (
            each
            for each in _TOWARDS_THE_PACKAGE
            if all(each in side and side[each].files for side in (self.before, self.now))
        )
        return stage if (stage := next(both, None)) and self._differs(stage) else None

    def where(self, setting: str) -> str:
        """Words that name the file which gives a setting, or which gave it until now."""
        before, now = (origin_of(each, setting) for each in self.origins)
        if before and now and before != now:
            return f", in {now} (it was in {before})"
        return f", in {now or before}" if now or before else ""

    def _differs(self, stage: str) -> bool:
        before, now = self.before.get(stage), self.now.get(stage)
        return bool(before or now) and not (before and now and before.files and before.files == now.files)

    def _changes(self, stage: str) -> Iterator[Cause]:
        """One stage's own changes. A step that is on one side only, or unplanned, has none: all would show."""
        before, now = _own_ingredients(self.before.get(stage)), _own_ingredients(self.now.get(stage))
        if now and not self.now[stage].files:  # A step that failed never came to read the rest.
            now = dependencies_among(before, now) | now
        for change in changes(before, now) if before and now else ():
            name, old, new = change.ingredient, before.get(change.ingredient), now.get(change.ingredient)
            text = change.text.removeprefix(IngredientKind.SETTING)
            if name.kind is IngredientKind.SETTING:
                text += self.where(name.subject)
            elif old and new and (file := self.origins[1].get(str(name))):
                text += f": {self.origins[0].get(str(name), file)} had the digest {old[:8]}, and {file} has {new[:8]}"
            yield Cause(change.category, text)

    def unplanned(self, stage: str) -> bool:
        """Whether the step's sources could not even be read now."""
        return not _own_ingredients(self.now.get(stage))


def _own_ingredients(step: Provenance | None) -> Ingredients:
    """A step's ingredients without its upstream keys, and with held-out samples named as the calibration's.

    A changed sample is then one cause and not two.
    """
    own = (
        {each: value for each, value in step.ingredients.items() if each.kind is not IngredientKind.STAGE}
        if step
        else {}
    )
    if own.get(HELD_OUT_FOR_EVALUATION) != "true":
        return own
    return {_as_calibration(each): value for each, value in own.items()}


def _as_calibration(ingredient: Ingredient) -> Ingredient:
    if ingredient.kind is EVALUATION.sample:
        return Ingredient(CALIBRATION.sample, ingredient.subject)
    return {EVALUATION.order: CALIBRATION.order, EVALUATION.limit: CALIBRATION.limit}.get(ingredient, ingredient)


def _abridged(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    kinds = defaultdict(list)
    for cause in causes:
        kinds[cause.kind].append(cause)
    for kind, own in kinds.items():
        if kind != "setting" and len(own) > MAX_OF_A_KIND:
            named = MAX_OF_A_KIND - 1
            own[:] = [Cause(kind, f"{'; '.join(c.text for c in own[:named])}; and {len(own) - named} more changes")]
    return tuple(cause for own in kinds.values() for cause in own)
