"""The build folder: links into the store, and the report."""

import json
import os
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from npumake.files import write_json
from npumake.fleet.plan import LastKeys, Step
from npumake.fleet.stages import STAGES
from npumake.fleet.store import RECEIPT, Store
from npumake.report.records import BuildReport

BUILD = Path("build")
_KEYS = BUILD / ".keys.json"


def last_keys() -> LastKeys:
    try:
        return {model: dict(keys) for model, keys in json.loads(_KEYS.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def publish(steps: Sequence[Step], finished: Sequence[Step], report: BuildReport, store: Store, whole: bool) -> None:
    """`whole` is false for a build that stopped early. That keeps later stages' links, unless it outdates them."""
    planned: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        planned[step.model].append(step)
    done = set(finished)
    with FileLock(BUILD / ".lock"):
        keys = dict(last_keys())
        for model, own in planned.items():
            before = keys.get(model, {})
            links = {
                (BUILD / model / step.path).with_name(file.name): file
                for step in own
                if step in done
                for file in store.entry(step.stage.name, str(step.key)).iterdir()
                if file.name != RECEIPT
            }
            if whole or any(step not in done or before.get(step.path, step.key) != step.key for step in own):
                _unlink_others(BUILD / model, set(links), [*before, *(step.path for step in own)])
            for link, file in links.items():
                _link(link, file)
            stored = {s.path: s.key for s in own if s.key and store.entry(s.stage.name, s.key).is_dir()}
            keys[model] = {**before, **stored}
        write_json(_KEYS, keys)
        write_json(BUILD / "report.json", report.as_json())


def _link(link: Path, file: Path) -> None:
    """Relative, so that a project can be moved with its store."""
    link.parent.mkdir(parents=True, exist_ok=True)
    to = Path(os.path.relpath(file.parent.resolve() / file.name, link.parent.resolve()))
    if not (link.is_symlink() and link.readlink() == to):
        fresh = link.with_name(f".{secrets.token_hex(6)}.partial")
        fresh.symlink_to(to)
        fresh.replace(link)


def _unlink_others(folder: Path, kept: set[Path], published: Sequence[str]) -> None:
    """Users keep files of their own here. A plain file is ours only where a link was, as after `cp -L`."""
    names = {stage.file + suffix for stage in STAGES.values() for suffix in ("", ".data")}
    places = {(folder / path).parent for path in published}
    for path in [*folder.glob("*/*"), *folder.glob("*")]:
        if path.name in names and path not in kept and (path.is_symlink() or path.parent in places):
            path.unlink()
            with suppress(OSError):  # They go only if they are empty.
                path.parent.rmdir()
                folder.rmdir()
