"""Decides which steps a fleet has, their keys, and which of them the store lacks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npumake.config.target import Target
from npumake.errors import NpumakeError
from npumake.files import digest_json
from npumake.fleet.digests import Digests
from npumake.fleet.discover import find_manifests
from npumake.fleet.manifest import Manifest, read_manifest
from npumake.fleet.reasons import why_built
from npumake.fleet.recipes import Recipe, Recipes
from npumake.fleet.stages import STAGES, Stage, stages_until
from npumake.fleet.store import Store

KEY_LENGTH = 32

LastKeys = Mapping[str, Mapping[str, str]]
"""The keys of each model's last build, by the path of the step's file within the model's folder."""


@dataclass(eq=False)
class Step:
    model: str
    target: str | None
    stage: Stage
    upstream: list["Step"] = field(default_factory=list)
    gates: Mapping[str, float] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    key: str | None = None
    """None where this step, or one that it needs, could not be planned."""
    problem: NpumakeError | None = None
    why: str | None = None
    """Why it must run. None where the store has its result."""

    @property
    def path(self) -> str:
        return f"{self.target}/{self.stage.file}" if self.target else self.stage.file

    @property
    def ingredients(self) -> dict[str, str]:
        return self.recipe.ingredients | {f"stage {step.stage.name}": str(step.key) for step in self.upstream}


def plan(
    paths: Sequence[Path], until: str, target: str | None, store: Store, last_keys: LastKeys, digests: Digests
) -> list[Step]:
    """One model's problem becomes its own step's, so that the others go on."""
    recipes, steps = Recipes(digests), []
    for file in find_manifests(paths):
        try:
            manifest = read_manifest(file)
        except (NpumakeError, OSError) as error:
            steps.append(Step(file.stem, None, STAGES["import"], problem=_problem(error)))
            continue
        stages = [stage for stage in stages_until(until) if not stage.optional or manifest.asks_for(stage.name)]
        targets = [each for each in manifest.targets if target in (None, each.name)]
        for step in _steps(manifest, stages, [None, *targets], recipes):
            if step.key and not store.whole(step.stage.name, step.key, digests.of):
                last_key = last_keys.get(step.model, {}).get(step.path)
                last = store.receipt(step.stage.name, last_key) if last_key else None
                step.why = why_built(step.ingredients, last.ingredients if last else None, last_key, step.key)
            steps.append(step)
    return steps


def _steps(manifest: Manifest, stages: list[Stage], targets: list[Target | None], recipes: Recipes) -> Iterator[Step]:
    made: dict[str, Step] = {}
    for target in targets:
        for stage in (stage for stage in stages if stage.per_target == (target is not None)):
            upstream = [made[name] for name in stage.needs if STAGES[name] in stages]
            made[stage.name] = step = Step(manifest.name, target.name if target else None, stage, upstream)
            step.gates = manifest.gates if stage is stages[-1] and target else {}
            if all(each.key for each in upstream):
                try:
                    step.recipe = recipes.recipe(stage, manifest, target)
                    step.key = digest_json([stage.name, step.ingredients])[:KEY_LENGTH]
                except (NpumakeError, OSError) as error:
                    step.problem = _problem(error)
            yield step


def _problem(error: NpumakeError | OSError) -> NpumakeError:
    if isinstance(error, NpumakeError):
        return error
    return NpumakeError(f"{error.filename}: cannot be read: {error.strerror}\n  check the path and its permissions")
