"""Which of a plan's steps the store lacks, and what has changed since each was last built."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from npumake.fleet.keys.changes import changes, summary
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients
from npumake.fleet.plan import BuildPlan, Step
from npumake.fleet.results.state import State
from npumake.fleet.store.entries import Receipt, Store


@dataclass(frozen=True)
class Rebuild:
    """Why a step has to run."""

    reason: str
    causes: tuple[str, ...]
    """What changed in the step's own inputs, or in those of the stages before it."""


@dataclass
class Staleness:
    receipts: dict[str, Receipt]
    """By key."""
    missing: dict[Step, Rebuild]


def find_stale(plan: BuildPlan, store: Store, read_state: Callable[[], State], digests: Digests) -> Staleness:
    stages = {step.key: step.stage.name for step in plan.steps if step.key}
    stored = {key: store.whole(stage, key, digests.current) for key, stage in stages.items()}
    receipts = {key: receipt for key, receipt in stored.items() if receipt and receipt.is_reusable}
    for step in plan.steps:
        if step.key in receipts and not receipts[step.key].fits(receipts.get(step.first.key)):
            del receipts[step.key]
    missing = [step for step in plan.steps if step.key and step.key not in receipts]
    history, last_keys = _History(store), read_state().keys if missing else {}
    return Staleness(
        receipts, {step: history.why(step, last_keys.get(step.model, {}).get(step.path)) for step in missing}
    )


class _History:
    def __init__(self, store: Store) -> None:
        self._store, self._since = store, cache(self._compared)

    def why(self, step: Step, last_key: str | None) -> Rebuild:
        if last_key is None:
            return _plainly("it was not built before")
        if last_key == step.key:
            failed = (receipt := self._store.receipt(step.stage.name, last_key)) and not receipt.is_reusable
            return _plainly("its metric failed last time" if failed else "its stored result is missing or damaged")
        return self._since(step, last_key)

    def _compared(self, step: Step, last_key: str) -> Rebuild:
        if (before := self._store.ingredients(step.stage.name, last_key)) is None:
            return _plainly("its inputs changed, and the last result is gone")
        own = [change.text for change in changes(before, step.ingredients_now(before))]
        stages = dict(self._changed_stages(step, before))
        inherited = [cause for cause in dict.fromkeys(c for each in stages.values() for c in each) if cause not in own]
        said = [summary(own)] if own else []
        if stages and (inherited or not own):
            named = f"the {' and '.join(stages)} stage{'s' * (len(stages) > 1)} before it changed"
            said.append(f"{named} ({summary(inherited)})" if inherited else named)
        return Rebuild("; ".join(said), (*own, *inherited))

    def _changed_stages(self, step: Step, before: Ingredients) -> Iterator[tuple[str, tuple[str, ...]]]:
        for each in step.upstream:
            if (last_key := before.get(Ingredient(IngredientKind.STAGE, each.stage.name))) != each.key:
                yield each.stage.name, self._since(each, last_key).causes if last_key else ()


def _plainly(reason: str) -> Rebuild:
    return Rebuild(reason, (reason,))
