"""The build folder: links into the store, and the report.

A no-op build of a large fleet checks thousands of links, so paths are strings here: Path would take most of its time.
"""

import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from npumake.files import locked, write_bytes
from npumake.fleet.claims import claim
from npumake.fleet.plan import Plan, Step
from npumake.fleet.stages import STAGES
from npumake.fleet.state import BUILD, REPORT, State
from npumake.fleet.store import Store
from npumake.fleet.traces import pack
from npumake.fleet.verdict import Verdict

_OURS = {stage.file + suffix for stage in STAGES.values() for suffix in ("", ".data")} | {"vendor.log"}


def publish(plan: Plan, verdict: Verdict, store: Store) -> None:
    planned: dict[str, list[Step]] = defaultdict(list)
    for step in plan.steps:
        planned[step.model].append(step)
    with locked(BUILD / ".lock"):
        state = State.read()
        for model in plan.vanished(state.manifests):
            del state.manifests[model]
            _unlink(model, _places(model), (), state.keys.pop(model, {}))
        for model, steps in planned.items():
            before = state.keys.get(model, {})
            links = _link(model, [step for step in steps if step in verdict.fit], verdict, store)
            _unlink(model, _outdated(plan, steps, verdict, before), links, [*before, *(step.path for step in steps)])
            state.manifests[model] = str(plan.models[model].file)
            state.keys[model] = _keys(plan, steps, verdict, before)
        state.unfinished = pack(
            step.trace({}) for step in plan.steps if step.recipe and step.key not in verdict.receipts
        )
        state.write()
        write_bytes(REPORT, verdict.report.as_text().encode())
        claim(store, state.all_keys())


def _keys(plan: Plan, steps: Sequence[Step], verdict: Verdict, before: Mapping[str, str]) -> dict[str, str]:
    """A step that gave no result keeps its last key, for the next build to compare with."""
    whole = plan.request.until == "eval" and not plan.request.selection.targets and all(step.key for step in steps)
    paths = {step.path for step in steps}
    kept = {path: key for path, key in before.items() if not whole or path in paths}
    return kept | {step.path: step.key for step in steps if step.key in verdict.receipts}


def _outdated(plan: Plan, steps: Sequence[Step], verdict: Verdict, before: Mapping[str, str]) -> set[str]:
    """The folders where only this build's links may stay. Others keep what a build of more stages or targets left."""
    changed = {s.target or "" for s in steps if s not in verdict.fit or before.get(s.path, s.key) != s.key}
    to_the_end = plan.request.until == "eval"
    if "" in changed or (to_the_end and not plan.request.selection.targets):
        return _places(steps[0].model)
    return {step.target or "" for step in steps} if to_the_end else changed


def _places(model: str) -> set[str]:
    try:
        return {"", *(entry.name for entry in os.scandir(f"{BUILD}/{model}") if entry.is_dir())}
    except FileNotFoundError:
        return set()


def _link(model: str, steps: Iterable[Step], verdict: Verdict, store: Store) -> set[str]:
    """Links are relative, so that a project can be moved with its store. Gives their paths."""
    links, ways, root = set(), dict[str, str](), os.path.realpath(store.root)
    for step in steps:
        if (folder := os.path.join(BUILD, model, step.target or "")) not in ways:
            os.makedirs(folder, exist_ok=True)
            ways[folder] = os.path.relpath(root, os.path.realpath(folder))
        for name in verdict.receipts[step.key].files:
            link, to = os.path.join(folder, name), f"{ways[folder]}/{step.stage.name}/{step.key}/{name}"
            links.add(link)
            with suppress(OSError):
                if os.readlink(link) == to:
                    continue
            os.symlink(to, fresh := os.path.join(folder, f".{secrets.token_hex(6)}.partial"))
            os.replace(fresh, link)
    return links


def _unlink(model: str, places: Collection[str], kept: Collection[str], published: Iterable[str]) -> None:
    """Users keep files of their own here. A plain file is ours only where a link was, as after `cp -L`."""
    used = {path.rpartition("/")[0] for path in published}
    for place in sorted(places, reverse=True):
        with suppress(FileNotFoundError):
            folder = os.path.join(BUILD, model, place)
            entries = list(os.scandir(folder))
            stale = [e for e in entries if e.name in _OURS and e.path not in kept and (e.is_symlink() or place in used)]
            for entry in stale:
                os.unlink(entry)
            if stale and len(stale) == len(entries):
                os.rmdir(folder)
