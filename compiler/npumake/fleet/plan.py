"""Decides which steps a fleet has, and their keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from npumake.config.target import Target
from npumake.errors import ConfigError, NpumakeError
from npumake.fleet.digests import Digests
from npumake.fleet.discover import find_manifests
from npumake.fleet.manifest import Manifest, Readers, read_variant, read_variants
from npumake.fleet.recipe import Recipe
from npumake.fleet.recipes import Recipes
from npumake.fleet.selection import Selection
from npumake.fleet.stages import STAGES, Stage, stages_until
from npumake.fleet.traces import Trace

KEY_LENGTH = 32

Pins = Mapping[str, Mapping[str, str]]
"""For each model, the commits that its hub revisions are to stand for."""


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path] = ()
    until: str = "eval"
    selection: Selection = field(default_factory=Selection)
    pins: Pins = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    """A manifest, or one variant of it."""

    name: str
    file: Path
    manifest: Manifest | NpumakeError


@dataclass(eq=False)
class Step:
    model: str
    target: str | None
    stage: Stage
    upstream: list["Step"] = field(default_factory=list)
    gates: Mapping[str, float] = field(default_factory=dict)
    recipe: Recipe | None = None
    key: str = ""
    """Empty where this step, or one that it needs, could not be planned."""
    problem: NpumakeError | None = None

    def trace(self, files: Mapping[str, str]) -> Trace:
        return Trace(*self.where, self.recipe.all_ingredients() if self.recipe else {}, dict(files))

    @property
    def first(self) -> "Step":
        """The model's import."""
        return self.upstream[0].first if self.upstream else self

    @property
    def path(self) -> str:
        return f"{self.target}/{self.stage.file}" if self.target else self.stage.file

    @property
    def where(self) -> tuple[str, str | None, str]:
        return self.model, self.target, self.stage.name

    @property
    def ingredients(self) -> dict[str, str]:
        own = self.recipe.all_ingredients() if self.recipe else {}
        return own | {f"stage {step.stage.name}": step.key for step in self.upstream}


@dataclass(frozen=True)
class Plan:
    models: dict[str, Model]
    """All that were found, selected or not."""
    steps: list[Step]
    request: Request

    @property
    def exit_status(self) -> int:
        return max((step.problem.exit_status for step in self.steps if step.problem), default=0)

    def packages(self) -> dict[tuple[str, str | None], list[Step]]:
        """Each target's steps, after those that the model's targets share."""
        shared: dict[str, list[Step]] = {}
        packages: dict[tuple[str, str | None], list[Step]] = {}
        for step in self.steps:
            if step.target is None:
                packages[step.model, None] = shared[step.model] = [*shared.get(step.model, ()), step]
            else:
                packages.pop((step.model, None), None)
                packages.setdefault((step.model, step.target), [*shared[step.model]]).append(step)
        return packages

    def vanished(self, manifests: Mapping[str, str]) -> list[str]:
        """Of models recorded with their files, those whose file is gone or no longer gives them."""
        absent = {name: Path(file).absolute() for name, file in manifests.items() if name not in self.models}
        read = {model.file.absolute() for model in self.models.values()} if absent else set()
        return [name for name, file in absent.items() if file in read or not file.exists()]


def plan(request: Request, digests: Digests) -> Plan:
    """One model's problem becomes its own step's, so that the others go on."""
    models, selection = find_models(request.paths), request.selection
    recipes, wanted, steps = Recipes(digests), stages_until(request.until), []
    _check(selection, list(models.values()))
    for model in models.values():
        manifest = model.manifest
        if not selection.takes_name(model.name, model.file.stem):
            continue
        if isinstance(manifest, NpumakeError):  # Its tags and targets are not known, so it may be meant.
            steps.append(Step(model.name, None, STAGES["import"], problem=manifest))
            continue
        targets = [target for target in manifest.targets if selection.takes_target(target.name)]
        if targets and selection.takes_tags(manifest.tags):
            stages = [stage for stage in wanted if manifest.has_stage(stage)]
            steps += _steps(manifest, stages, [None, *targets], recipes, request.pins.get(model.name, {}))
    if not steps:
        raise ConfigError("no model fits all of --model, --tag and --target together\n  leave one of them out")
    return Plan(models, steps, request)


def find_models(paths: Sequence[Path]) -> dict[str, Model]:
    readers, models = Readers(), dict[str, Model]()
    for file in find_manifests(paths, readers.document):
        for model in _models(file, readers):
            if (other := models.setdefault(model.name, model)) is not model:
                raise ConfigError(
                    f'{other.file}, {file}: two variants or models are called "{model.name}"\n'
                    "  rename a file, or a choice in the matrix"
                )
    return models


def _models(file: Path, readers: Readers) -> Iterator[Model]:
    try:
        variants = read_variants(file, readers)
    except (NpumakeError, OSError) as error:
        yield Model(file.stem, file, _problem(error))
        return
    for name, document in variants:
        try:
            yield Model(name, file, read_variant(name, document, file, readers))
        except (NpumakeError, OSError) as error:
            yield Model(name, file, _problem(error))


def _check(selection: Selection, models: list[Model]) -> None:
    manifests = [model.manifest for model in models if isinstance(model.manifest, Manifest)]
    known = selection if len(manifests) == len(models) else Selection(selection.models)
    known.check(
        {name for model in models for name in (model.name, model.file.stem)},
        {tag for manifest in manifests for tag in manifest.tags},
        {target.name for manifest in manifests for target in manifest.targets},
    )


def _steps(
    manifest: Manifest, stages: list[Stage], targets: list[Target | None], recipes: Recipes, pins: Mapping[str, str]
) -> Iterator[Step]:
    made: dict[str, Step] = {}
    for target in targets:
        for stage in (stage for stage in stages if stage.per_target == (target is not None)):
            upstream, sibling = [made[name] for name in stage.needs if name in made], made.get(stage.name)
            made[stage.name] = step = Step(manifest.name, target.name if target else None, stage, upstream)
            step.gates = manifest.gates if stage is stages[-1] and target else {}
            if all(each.key for each in upstream):
                try:
                    # Only the placement and the vendor are told the target. The other stages read it from the MBLT.
                    same = sibling.recipe if sibling and stage.name not in ("mblt", "vendor") else None
                    step.recipe = same or recipes.recipe(stage, manifest, target, pins)
                    named = " ".join([stage.name, step.recipe.digest, *(each.key for each in upstream)])
                    step.key = sha256(named.encode()).hexdigest()[:KEY_LENGTH]
                except (NpumakeError, OSError) as error:
                    step.problem = _problem(error)
            yield step


def _problem(error: NpumakeError | OSError) -> NpumakeError:
    if isinstance(error, NpumakeError):
        return error
    return NpumakeError(f"{error.filename}: cannot be read: {error.strerror}\n  check the path and its permissions")
