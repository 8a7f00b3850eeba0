"""The lock file: all that went into a fleet's packages, and the digests of what came out."""

import json
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from npumake.errors import ConfigError, NpumakeError
from npumake.files import read_text, write_json
from npumake.fleet.keys.changes import changes, summary
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind
from npumake.fleet.keys.provenance import Provenance, first_difference, pack, unpack
from npumake.fleet.plan import BuildPlan, Pins, Step
from npumake.fleet.results.verdict import BuildVerdict
from npumake.fleet.store.entries import Receipt

LOCK = Path("npumake.lock")
VERSION = 1
MAX_LISTED = 20
_HIDDEN_PATH = re.compile(r"~/\.|(.*/)?\.git(/|$)")

Place = tuple[str, str | None, str]


@dataclass(frozen=True)
class Lock:
    manifests: dict[str, str] = field(default_factory=dict)
    """Each model's file."""
    pins: Pins = field(default_factory=dict)
    provenance: dict[Place, Provenance] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path = LOCK) -> Self:
        if not file.is_file():
            raise ConfigError(f"{file.absolute()}: does not exist\n  write it:  npumake lock")
        try:
            document = json.loads(read_text(file))
            if document["version"] > VERSION:
                raise ConfigError(
                    f"{file}: is of version {document['version']}, from a later npumake\n  upgrade npumake"
                )
            models = document["models"]
            return cls(
                {name: str(each["manifest"]) for name, each in models.items()},
                {name: dict(each["revisions"]) for name, each in models.items()},
                {(each.model, each.target, each.stage): each for each in unpack(document)},
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"{file}: is damaged, or has a merge conflict\n  restore it, or remove it and run:  npumake lock"
            ) from error

    def write(self, file: Path = LOCK) -> None:
        models = {
            name: {"manifest": path, "revisions": self.pins[name]} for name, path in sorted(self.manifests.items())
        }
        provenance = sorted(self.provenance.values(), key=lambda each: (each.model, each.target or ""))
        write_json(file, {"format": "npumake lock", "version": VERSION, "models": models} | pack(provenance))

    @property
    def versions(self) -> dict[str, set[str]]:
        """Each library's locked versions: several where parts of the fleet were locked at different times."""
        found: dict[str, set[str]] = {}
        for (kind, name), version in (item for each in self.provenance.values() for item in each.ingredients.items()):
            if kind is IngredientKind.LIBRARY:
                found.setdefault(name, set()).add(version)
        return found

    def updated(self, plan: BuildPlan, verdict: BuildVerdict) -> "Lock":
        """The lock with this build's steps in it. Models that failed, or were not selected, keep what they had."""
        failed = {package.model for package in verdict.report.packages if package.status == "failed"}
        steps = [step for step in plan.steps if step.model not in failed and step.stage.is_locked]
        gone = {place for place in self._unplanned(plan) if place[0] not in failed}
        provenance = {place: each for place, each in self.provenance.items() if place not in gone}
        provenance |= {step.where: step.provenance(verdict.receipts[step.key].files) for step in steps}
        manifests = self.manifests | {step.model: _relative(plan.models[step.model].file) for step in steps}
        pins: dict[str, dict[str, str]] = {}
        for step in steps:
            pins.setdefault(step.model, {}).update(step.work.revisions if step.work else {})
        models = {model for model, _, _ in provenance}
        return Lock({name: manifests[name] for name in models}, {**self.pins, **pins}, provenance)

    def refuse_drift(self, plan: BuildPlan) -> None:
        drift: dict[str, list[str]] = {}
        for model, text in self._drift(plan):
            drift.setdefault(model, []).append(text)
        if drift:
            lines = [f"\n  {model}: {summary([*dict.fromkeys(texts)])}" for model, texts in drift.items()]
            more = f"\n  and {len(lines) - MAX_LISTED} more models" if len(lines) > MAX_LISTED else ""
            raise NpumakeError(
                f"{LOCK}: the fleet is not as it was locked, so nothing was built{''.join(lines[:MAX_LISTED])}{more}"
                "\n  undo these changes, or accept them:  npumake lock"
            )

    def objection(self, steps: Sequence[Step], receipts: Mapping[str, Receipt]) -> str | None:
        """Why a package that was made from the locked inputs must be withheld, if its bytes are not the locked ones."""
        if all(receipts[s.key].files == self.provenance[s.where].files for s in steps if s.stage.name == "mxq"):
            return None
        steps = [step for step in steps if step.stage.is_locked]
        made = [Provenance(*step.where, {}, receipts[step.key].files) for step in steps]
        stage = first_difference([self.provenance[step.where] for step in steps], made)
        return (
            f"the package is not the one in {LOCK}, though its inputs are: the {stage} stage differs first\n"
            "  the package is withheld: build on the kind of CPU that wrote the lock file, or from its remote cache"
        )

    def _drift(self, plan: BuildPlan) -> Iterator[tuple[str, str]]:
        for step in (step for step in plan.steps if step.key and step.stage.is_locked):
            if locked := self.provenance.get(step.where):
                found = changes(locked.ingredients, step.ingredients_now(locked.ingredients))
                yield from ((step.model, change.text) for change in found if _is_locked(change.ingredient))
            else:
                yield step.model, f"{_part(step.where, self.provenance)} is not in the lock file"
        planned = {step.where for step in plan.steps}
        yield from ((place[0], f"{_part(place, planned)} was removed") for place in self._unplanned(plan))

    def _unplanned(self, plan: BuildPlan) -> list[Place]:
        """What is locked, and would be in the plan if its manifest still asked for it."""
        planned, request = {step.where for step in plan.steps}, plan.request
        whole = {step.model for step in plan.steps} - {step.model for step in plan.steps if not step.key}
        vanished = set() if request.selection else set(plan.vanished(self.manifests))
        return [
            place
            for place in self.provenance
            if place not in planned
            and request.selection.takes_target(place[1])
            and (place[1] or not request.selection.targets)  # A shared step may serve only the other targets.
            and (place[0] in vanished or (place[0] in whole and request.until == "eval"))
        ]


def _is_locked(ingredient: Ingredient) -> bool:
    """Whether a change in an ingredient counts as drift from the lock file.

    What differs between clones does not: where files lie, variables, generated and downloaded files, and Git's own. The
    package's digest is still checked.
    """
    if ingredient.kind in (IngredientKind.FILE, IngredientKind.FOLDER, IngredientKind.PRESENCE):
        return not _HIDDEN_PATH.match(ingredient.subject)
    return ingredient.kind not in (IngredientKind.PLACE, IngredientKind.VARIABLE, IngredientKind.GENERATED)


def _relative(file: Path) -> str:
    return Path(os.path.relpath(file)).as_posix()


def _part(place: Place, others: Container[Place]) -> str:
    """The largest part of the fleet around `place` that `others` lack."""
    model, target, stage = place
    if (model, None, "import") not in others:
        return "the model"
    return f"the target {target}" if target and (model, target, "mblt") not in others else f"the {stage} stage"
