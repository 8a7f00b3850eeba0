"""Decides which steps a fleet has, and their keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from npumake.config.gates import need_evaluation
from npumake.config.target import DeviceTarget, Target
from npumake.errors import ConfigError, NpumakeError
from npumake.fleet.keys.dependencies.values import dependencies_among, value_now
from npumake.fleet.keys.derivation import Cache, EarlierRuns, declared_key, watched_key
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients
from npumake.fleet.keys.inputs import KeyDeriver, KeyInputs
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.manifest.discover import find_manifests
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.manifest.reader import Readers, read_variant, read_variants
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.stages.stage import Context, PluginFiles, Spec, Stage
from npumake.fleet.stages.table import STAGES, stages_until

Pins = Mapping[str, Mapping[str, str]]
"""For each model, the commits that its hub revisions are to stand for."""


@dataclass(frozen=True)
class BuildRequest:
    paths: Sequence[Path] = ()
    until: str = "eval"
    selection: Selection = field(default_factory=Selection)
    pins: Pins = field(default_factory=dict)
    evaluates: bool = True
    """If false, an evaluation is left out unless it is stored already or a gate needs it."""

    @property
    def is_partial(self) -> bool:
        """Whether it leaves out some stages or targets of the models that it takes."""
        return self.until != "eval" or bool(self.selection.targets)


@dataclass(frozen=True)
class FleetModel:
    """A manifest, or one variant of it."""

    name: str
    file: Path
    manifest: Manifest | NpumakeError


@dataclass(frozen=True)
class Work:
    """A step's spec, and what follows from it."""

    spec: Spec
    inputs: KeyInputs
    revisions: Mapping[str, str]
    """The commits that hub revisions stood for."""


@dataclass(eq=False)
class Step:
    """One stage of one model, for one target if the stage depends on it."""

    model: str
    target: str | None
    stage: Stage
    upstream: list["Step"] = field(default_factory=list)
    gates: Mapping[str, float] = field(default_factory=dict)
    work: Work | None = None
    key: str = ""
    """Empty where this step, or one that it needs, could not be planned."""
    job: str = ""
    """The key as it was planned. Running a watched step changes its key, and those of the steps after it."""
    dependencies: Ingredients = field(default_factory=dict)
    """What the user's code read, where a run has shown it."""
    problem: NpumakeError | None = None
    unused_by: frozenset[str] = frozenset()
    """For a step that a model's targets share: those that have no use for it."""
    runs_vendor_tools: bool = False

    def provenance(self, files: Mapping[str, str]) -> Provenance:
        return Provenance(*self.where, self.declared | self.dependencies, dict(files))

    @property
    def is_watched(self) -> bool:
        return bool(self.work and self.work.inputs.all_user_code()) and not self.stage.is_opaque

    @property
    def declared(self) -> Ingredients:
        """The ingredients that follow from the manifest."""
        return self.work.inputs.all_ingredients() if self.work else {}

    def ingredients_now(self, earlier: Ingredients) -> Ingredients:
        """The step's ingredients, to compare with an `earlier` run's: with that run's dependencies, as they are now."""
        ingredients = {name: value for name, value in self.ingredients.items() if name not in self.dependencies}
        if not (self.work and self.is_watched):
            return ingredients
        names = dependencies_among(earlier, self.declared)
        return ingredients | {name: value_now(name, self.work.inputs.digests) for name in names}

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
    def ingredients(self) -> Ingredients:
        return (
            self.declared
            | self.dependencies
            | {Ingredient(IngredientKind.STAGE, step.stage.name): step.key for step in self.upstream}
        )


@dataclass(frozen=True)
class BuildPlan:
    models: dict[str, FleetModel]
    """All that were found, selected or not."""
    steps: list[Step]
    request: BuildRequest

    @property
    def exit_status(self) -> int:
        return max((step.problem.exit_status for step in self.steps if step.problem), default=0)

    def packages(self) -> dict[tuple[str, str | None], list[Step]]:
        """Each target's steps, after those that it shares with the model's other targets."""
        shared: dict[str, list[Step]] = {}
        packages: dict[tuple[str, str | None], list[Step]] = {}
        for step in self.steps:
            if step.target is None:
                packages[step.model, None] = shared[step.model] = [*shared.get(step.model, ()), step]
            else:
                packages.pop((step.model, None), None)
                if (place := (step.model, step.target)) not in packages:
                    packages[place] = [each for each in shared[step.model] if step.target not in each.unused_by]
                packages[place].append(step)
        return packages

    def vanished(self, manifests: Mapping[str, str]) -> list[str]:
        """Of the models in `manifests`, list those whose file is gone or no longer defines them."""
        absent = {name: Path(file).absolute() for name, file in manifests.items() if name not in self.models}
        read = {model.file.absolute() for model in self.models.values()} if absent else set()
        return [name for name, file in absent.items() if file in read or not file.exists()]


def plan(request: BuildRequest, digests: Digests, caches: Sequence[Cache] = ()) -> BuildPlan:
    """Find the fleet's steps and their keys.

    One model's problem becomes its own step's, so that the others go on.

    `caches` hold earlier runs of the steps that run users' code, which tell what that code reads.
    """
    models, selection = find_models(request.paths), request.selection
    planner, steps = _Planner(request, digests, KeyDeriver(digests), EarlierRuns(caches, digests)), []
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
            steps += planner.steps(manifest, targets)
    if not steps:
        raise ConfigError("no model fits all of --model, --tag and --target together\n  leave one of them out")
    return BuildPlan(models, steps, request)


def find_models(paths: Sequence[Path]) -> dict[str, FleetModel]:
    readers, models = Readers(), dict[str, FleetModel]()
    for file in find_manifests(paths, readers.document):
        for model in _models(file, readers):
            if (other := models.setdefault(model.name, model)) is not model:
                raise ConfigError(
                    f'{other.file}, {file}: two variants or models are called "{model.name}"\n'
                    "  rename a file, or a choice in the matrix"
                )
    return models


def _models(file: Path, readers: Readers) -> Iterator[FleetModel]:
    try:
        variants = read_variants(file, readers)
    except (NpumakeError, OSError) as error:
        yield FleetModel(file.stem, file, _problem(error))
        return
    for name, document in variants:
        try:
            yield FleetModel(name, file, read_variant(name, document, file, readers))
        except (NpumakeError, OSError) as error:
            yield FleetModel(name, file, _problem(error))


def _check(selection: Selection, models: list[FleetModel]) -> None:
    manifests = [model.manifest for model in models if isinstance(model.manifest, Manifest)]
    known = selection if len(manifests) == len(models) else Selection(selection.models)
    known.check(
        {name for model in models for name in (model.name, model.file.stem)},
        {tag for manifest in manifests for tag in manifest.tags},
        {target.name for manifest in manifests for target in manifest.targets},
    )


@dataclass(frozen=True)
class _Planner:
    request: BuildRequest
    digests: Digests
    keys: KeyDeriver
    earlier: EarlierRuns
    memo: dict[object, Any] = field(default_factory=dict)

    def steps(self, manifest: Manifest, targets: list[Target]) -> Iterator[Step]:
        stages, shared = self._stages(manifest), dict[str, Step]()
        for stage in (each for each in stages if not each.per_target):
            unused_by = frozenset(target.name for target in targets if not stage.serves(manifest, target))
            if len(unused_by) < len(targets):
                shared[stage.name] = step = self._step(manifest, None, stage, shared)
                step.unused_by = unused_by
                yield step
        for target in targets:
            made = {name: step for name, step in shared.items() if target.name not in step.unused_by}
            for stage in (each for each in stages if each.per_target and each.serves(manifest, target)):
                made[stage.name] = step = self._step(manifest, target, stage, made)
                if stage.name == "eval" and not self._must_evaluate(manifest) and not self._is_stored(step):
                    if not STAGES["check"].applies_to(manifest):
                        break
                    made["check"] = step = self._step(manifest, target, STAGES["check"], made)
                step.gates = manifest.gates
                yield step

    def _stages(self, manifest: Manifest) -> list[Stage]:
        """List the stages to run for a manifest.

        A package needs the stages that measure what its gates read, wherever the build was asked to stop.
        """
        wanted = set(stages_until(self.request.until))
        if manifest.gates and any(stage.is_package for stage in wanted):
            wanted.update(stages_until("mxq"))
        if STAGES["mxq"] in wanted:
            wanted.add(STAGES["eval"])
        return [stage for stage in STAGES.values() if stage in wanted and stage.applies_to(manifest)]

    def _must_evaluate(self, manifest: Manifest) -> bool:
        return (self.request.until == "eval" and self.request.evaluates) or need_evaluation(manifest.gates)

    def _is_stored(self, step: Step) -> bool:
        return bool(step.key) and self.earlier.has(step.stage.name, step.key)

    def _step(self, manifest: Manifest, target: Target | None, stage: Stage, made: Mapping[str, Step]) -> Step:
        """Plan one step. `made` has the steps before it, by stage."""
        upstream = [made[name] for name in stage.needs if name in made]
        step = Step(manifest.name, target.name if target else None, stage, upstream)
        step.runs_vendor_tools = stage.runs_vendor_tools and isinstance(target, DeviceTarget)
        if not all(each.key for each in upstream):
            return step
        try:
            step.work = self._work(manifest, target, stage)
        except (NpumakeError, OSError) as error:
            step.problem = _problem(error)
            return step
        key = declared_key(stage.name, step.work.inputs.digest, (each.key for each in upstream))
        if step.is_watched and (known := self.earlier.dependencies(stage.name, key, step.declared)) is not None:
            step.dependencies, key = known, watched_key(key, known)
        step.key = step.job = key
        return step

    def _work(self, manifest: Manifest, target: Target | None, stage: Stage) -> Work:
        """Targets of one toolchain share the work of a stage that is not told the target."""
        toolchain = target.toolchain if target else None
        if (known := (stage, manifest.name, target if stage.is_told_target else toolchain)) not in self.memo:
            pins = self.request.pins.get(manifest.name, {})
            context = Context(stage.name, manifest, target, self.digests, pins, self.memo)
            spec = stage.spec.of(context)
            if plugins := tuple(file.absolute() for file in manifest.plugins):
                spec = replace(spec, plugins=context.shared(PluginFiles, plugins))
            inputs = self.keys.derive(spec, context.shared(stage.tools, target))
            self.memo[known] = Work(spec, inputs, context.revisions)
        work: Work = self.memo[known]
        return work


def _problem(error: NpumakeError | OSError) -> NpumakeError:
    if isinstance(error, NpumakeError):
        return error
    return NpumakeError(f"{error.filename}: cannot be read: {error.strerror}\n  check the path and its permissions")
