"""Decides which files the build folder has after a build: this build's, and earlier ones that are still up to date."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from npumake.files import write_bytes
from npumake.fleet.keys.provenance import pack
from npumake.fleet.plan import BuildPlan, Step
from npumake.fleet.results.build_folder import BuildFolder
from npumake.fleet.results.state import BUILD, REPORT
from npumake.fleet.results.verdict import BuildVerdict, Obstacle
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import DEPLOY, Receipt, Store, StoredFile
from npumake.fleet.store.leases import record_use

Files = dict[tuple[str, str], StoredFile]
"""By model, and by path within its folder."""
UpToDate = Callable[[Collection[str]], Files]
"""For some models, the stored files that a build of all their stages and targets would publish."""


def fit_files(verdict: BuildVerdict, store: Store) -> Files:
    """The stored files that belong in the build folder. Of two with one name, the later stage's is taken."""
    order = {name: place for place, name in enumerate(STAGES)}
    return {
        (step.model, path): store.file(step.stage.name, step.key, name, verdict.receipts[step.key], step.first.key)
        for step in sorted(verdict.fit | verdict.withheld, key=lambda step: order[step.stage.name])
        for path, name, _ in _outputs(step, verdict.receipts[step.key])
        if step in verdict.fit or not name.startswith((step.stage.file, f"{DEPLOY}/"))
    }


def obstacles_in(folder: BuildFolder, plan: BuildPlan) -> Obstacle:
    """Make the check that fails a step whose output would replace a user's file, or a source of the model."""

    @cache
    def sources(model: str) -> set[str]:
        works = (step.work for step in plan.steps if step.model == model and step.work)
        return {os.path.realpath(path) for work in works for path in work.inputs.all_sources()}

    def obstacle(step: Step, receipt: Receipt) -> str | None:
        for path, _, digest in _outputs(step, receipt):
            if folder.is_current(step.model, path, digest) or not os.path.lexists(file := BUILD / step.model / path):
                continue
            if not file.is_symlink() and os.path.realpath(file) in sources(step.model):
                return f"{file}: is a source of this model, and the build would replace it\n  move it out of {BUILD}/"
            if folder.is_foreign(step.model, path, digest):
                return f"{file}: was not written by npumake, and the build would replace it\n  move it, or delete it"
        return None

    return obstacle


def publish(plan: BuildPlan, verdict: BuildVerdict, folder: BuildFolder, store: Store, up_to_date: UpToDate) -> None:
    state, files, planned = folder.state, fit_files(verdict, store), defaultdict(list)
    for step in plan.steps:
        planned[step.model].append(step)
    for model in plan.vanished(state.manifests):
        del state.manifests[model]
        state.keys.pop(model, None)
        for path in folder.digests(model):
            folder.remove(model, path)
    current = remove_outdated(folder, planned, files, up_to_date if plan.request.is_partial else lambda _: {})
    files = {place: current.get(place, file) for place, file in files.items()}  # A later stage may have replaced it.
    for model, steps in planned.items():
        state.manifests[model] = str(plan.models[model].file)
        state.keys[model] = _keys(plan, steps, verdict, state.keys.get(model, {}))
    state.unfinished = pack(
        step.provenance({}) for step in plan.steps if step.work and step.key not in verdict.receipts
    )
    folder.copy_in(files)
    state.write()
    write_bytes(REPORT, verdict.report.as_text().encode())
    record_use(store, state.all_keys())


def remove_outdated(folder: BuildFolder, models: Collection[str], coming: Files, up_to_date: UpToDate) -> Files:
    """Removes each file of these models that is neither `coming` nor still up to date. Gives those found up to date."""
    left = {
        (model, path): digest
        for model in models
        for path, digest in folder.digests(model).items()
        if (model, path) not in coming
    }
    current = up_to_date({model for model, _ in left}) if left else {}
    for place, digest in left.items():
        if place not in current or current[place].digest != digest:
            folder.remove(*place)
    return current


def _outputs(step: Step, receipt: Receipt) -> list[tuple[str, str, str]]:
    """Each file's path within the model's folder, name and digest."""
    return [(f"{step.target}/{name}" if step.target else name, name, digest) for name, digest in receipt.files.items()]


def _keys(plan: BuildPlan, steps: Sequence[Step], verdict: BuildVerdict, before: Mapping[str, str]) -> dict[str, str]:
    """The keys to remember for one model, by the path of each step's file.

    A step that gave no result keeps its last key, for the next build to compare with.
    """
    whole = not plan.request.is_partial and all(step.key for step in steps)
    paths = {step.path for step in steps}
    kept = {path: key for path, key in before.items() if not whole or path in paths}
    return kept | {step.path: step.key for step in steps if step.key in verdict.receipts}
