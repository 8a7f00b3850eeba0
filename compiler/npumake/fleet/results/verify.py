"""Compares a rebuild that used no cache with what the build folder or the lock file has."""

from collections.abc import Mapping, Sequence
from functools import cache

from npumake.files import digest_file
from npumake.fleet.keys.changes import changes, summary
from npumake.fleet.keys.ingredients import FACTORY, SCRIPT
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.plan import BuildPlan, Step
from npumake.fleet.results.lock import Place
from npumake.fleet.results.state import BUILD, State
from npumake.fleet.results.verdict import BuildVerdict
from npumake.fleet.store.entries import Store, files_in
from npumake.report.records import Reproduction


def published(plan: BuildPlan, store: Store) -> dict[Place, Provenance]:
    """The files in the build folder as they are now, whatever their receipts say. A step gets all in its folder."""
    keys, provenance, digest = State.read().keys, {}, cache(digest_file)
    for step in plan.steps:
        path = BUILD / step.model / step.path
        files = {name: digest(file) for name, file in files_in(path.parent).items()}
        key = keys.get(step.model, {}).get(step.path, step.key)
        ingredients = step.ingredients if key == step.key else store.ingredients(step.stage.name, key)
        provenance[step.where] = Provenance(*step.where, ingredients or {}, files)
    return provenance


def reproductions(
    plan: BuildPlan, rebuilt: BuildVerdict, expected: Mapping[Place, Provenance], store: Store
) -> list[Reproduction]:
    """Whether each package came out as expected, and if not why. `store` is the project's own, not the rebuild's."""
    errors = {
        (each.model, each.target, each.stage): each.reason for each in rebuilt.report.steps if each.status == "failed"
    }

    def compared(model: str, target: str | None, steps: Sequence[Step]) -> Reproduction:
        if failed := next((step for step in steps if step.where in errors), None):
            return Reproduction(model, target, "failed", failed.stage.name, errors[failed.where])
        for step in (each for each in steps if each.stage.is_locked and not each.stage.is_opaque):
            files, recorded = rebuilt.receipts[step.key].files, expected.get(step.where)
            later = {name for each in steps[steps.index(step) + 1 :] for name in rebuilt.receipts[each.key].files}
            if recorded is None or any(recorded.files.get(name) != files[name] for name in files.keys() - later):
                return Reproduction(model, target, "differs", step.stage.name, _cause(step, files, recorded, store))
        return Reproduction(model, target, "identical")

    return [compared(*package, steps) for package, steps in plan.packages().items()]


def _cause(step: Step, files: Mapping[str, str], expected: Provenance | None, store: Store) -> str:
    if expected is None or step.stage.file not in expected.files:
        return f"there is no {step.stage.file} to compare with"
    if not expected.ingredients:
        return "its inputs have changed since"
    if changed := changes(expected.ingredients, step.ingredients_now(expected.ingredients)):
        return summary([change.text for change in changed])
    if (receipt := store.receipt(step.stage.name, step.key)) and receipt.files == files:
        name = next(name for name, digest in files.items() if expected.files.get(name) != digest)
        return f"{name} is not the file that was built here: it was changed since, or came from elsewhere"
    if SCRIPT in step.ingredients or FACTORY in step.ingredients:
        return "the same inputs gave other bytes, so the model's code has unseeded randomness or reads the network"
    return "the same inputs gave other bytes, as another kind of CPU can"
