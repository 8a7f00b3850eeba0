"""What every stage's module defines: a `Spec`, which holds its inputs and does its work, and a `Stage`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from npumake.config.settings import Settings
from npumake.config.target import DeviceTarget, Target
from npumake.data.find import tokenizer_source
from npumake.fleet.keys.code import toolchain_files, toolchain_module
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind
from npumake.fleet.keys.inputs import KeyedInput, KeyInputs, Tools
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.store.shards import StoredShards
from npumake.hub import HubFile, commit_of
from npumake.plugins.scope import activated
from npumake.plugins.sources import plugin_files
from npumake.toolchains.installed import tool_versions

T = TypeVar("T")

_NATIVE_BACK_END = ("isa", "program", "runner", "sim", "stored_weights")
FLOAT_LIBRARIES = ("numpy", "onnx", "onnxruntime", "protobuf")
SCORING_LIBRARIES = ("faster-coco-eval", "pillow", "scikit-image", "scipy", "shapely")
REWRITING_LIBRARIES = ("onnx-ir", "onnxscript")
"""The per-tensor quantizer and the real chips' toolchains edit graphs with these."""
CODE_GENERATOR = ("toolchains/native/codegen", "toolchains/native/encode")
AFTER_PLACEMENT = (*CODE_GENERATOR, "quantize", *(f"toolchains/native/{each}" for each in _NATIVE_BACK_END))
"""Placement imports these with its toolchain, and asks that only which nodes it rejects."""


@dataclass(frozen=True)
class Context:
    """What a spec is made from, for one step."""

    stage: str
    manifest: Manifest
    target: Target | None
    digests: Digests
    pins: Mapping[str, str]
    """Commits to take in place of the hub revisions that the manifest gives."""
    memo: dict[object, Any]
    """Shared by a plan's steps, since many manifests name the same hub files, folders and settings."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commits that hub revisions stood for. They are not in the key, since a commit may leave our files alone."""

    def shared(self, make: Callable[..., T], *arguments: object) -> T:
        """`make(*arguments)`, computed once for the plan."""
        try:
            found: T = self.memo[make, arguments]
        except KeyError:
            found = self.memo[make, arguments] = make(*arguments)
        return found

    def settings(self) -> Settings:
        """The settings that are declared as read by this stage, with the tokenizer's file fetched."""
        whole = self.manifest.settings
        if (of_model := (Settings, self.manifest.name)) not in self.memo:
            self.memo[of_model] = repr(whole)
        if (known := (self.stage, self.memo[of_model])) not in self.memo:
            self.memo[known] = whole.for_stage(self.stage)
        settings: Settings = self.memo[known]
        if whole.tokenizer and "tokenizer" in vars(settings):
            return settings.replaced(tokenizer=str(self.local(tokenizer_source(whole.tokenizer))))
        return settings

    def fetch(self, source: HubFile) -> tuple[HubFile, Path]:
        """Download a hub file at its pinned revision. Return the reference with its file filled in, and the path."""
        pinned = replace(source, revision=self.pins.get(source.origin, source.revision))
        reference, path = self.shared(HubFile.fetch, pinned)
        self.revisions[source.origin] = commit_of(path)
        return reference, path

    def local(self, source: Path | HubFile) -> Path:
        return (self.fetch(source)[1] if isinstance(source, HubFile) else source).absolute()


@dataclass(frozen=True)
class Job:
    """Where a step runs. Nothing here may bear on its result but the files of the stages before it."""

    upstream: Mapping[str, Path]
    output: Path
    threads: int
    shards: StoredShards


@dataclass(frozen=True)
class PluginFiles(KeyedInput):
    """The plugins' files, which are in every key: an edited kernel changes results without changing the graph."""

    named: tuple[Path, ...] = ()

    def add_to(self, key: KeyInputs) -> None:
        for name, file in plugin_files(self.named).items():
            key.add_file(Ingredient(IngredientKind.PLUGIN, name), file)
            key.user_code.append(file.absolute())


@dataclass(frozen=True)
class Spec(ABC):
    """All that one step's work is told. Its key is derived from these fields, so none can be left out of the key."""

    plugins: PluginFiles = field(default=PluginFiles(), kw_only=True)

    @classmethod
    def of(cls, context: Context) -> Self:
        """Make the spec from a manifest. The default is for a stage that reads only the files of others."""
        return cls()

    @abstractmethod
    def run(self, job: Job) -> Iterable[Any]:
        """Write `job.output`. Return dataclasses of the figures that tables, gates and estimates need of it."""

    def perform(self, job: Job) -> dict[str, Any]:
        """Run with the plugins active, and return the figures as the store's receipt holds them."""
        with activated(self.plugins.named):
            return {name: value for record in self.run(job) for name, value in asdict(record).items()}

    def inputs(self, kind: type[T]) -> list[T]:
        return [value for value in vars(self).values() if isinstance(value, kind)]


@dataclass(frozen=True)
class Cost:
    """What a stage needs of a cluster, in proportion to its model."""

    weight_copies: float
    activation_bytes: float = 0
    """For each value that one sample gives, and each thread."""
    passes: float = 0
    """Float passes over each sample that take as long as the stage does."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    name: str
    file: str
    spec: type[Spec]
    needs: tuple[str, ...] = ()
    libraries: tuple[str, ...]
    """Those whose versions bear on its result. A test checks that it imports no others."""
    never_runs: tuple[str, ...] = ()
    """Modules and folders of npumake that it imports but never calls, which stay out of its key."""
    cost: Cost
    applies_to: Callable[[Manifest], object] = lambda _: True
    serves: Callable[[Manifest, Target], bool] = lambda _manifest, _target: True
    """Whether a target has use for it. A stage that targets share is run if any of the selected ones has."""
    comes_with: str | None = None
    """A build that has that stage has this one too, though nothing needs it."""
    per_target: bool = True
    runs_vendor_tools: bool = False
    """For a real chip it uses the vendor's compiler or runner, whose versions are then in its key."""
    is_package: bool = False
    """Its file, and any in deploy/, are what users ship, so a failed gate withholds them."""
    is_opaque: bool = False
    """Another compiler makes its file, which need not come out the same twice."""
    is_stand_in: bool = False
    """It runs in place of the evaluation, where a build stops before that."""
    is_measurement: bool = False
    """Its file holds timings, which differ from run to run."""
    is_light: bool = False
    """It is over sooner than a cluster would start it."""

    def tools(self, target: Target | None) -> Tools:
        """The code and the libraries that do its work for a target. A missing vendor's tool is an error."""
        if not (isinstance(target, DeviceTarget) and self.runs_vendor_tools):
            toolchain = [toolchain_module(target.toolchain)] if target else []
            return Tools((self.module, *toolchain), self.never_runs, self.libraries)
        modules, libraries = (self.module, *toolchain_files(target.toolchain)), (*self.libraries, *REWRITING_LIBRARIES)
        return Tools(modules, self.never_runs, libraries, tuple(tool_versions(target).items()))

    @property
    def is_locked(self) -> bool:
        """Whether lock files record it, and a rebuild is compared with it."""
        return not (self.is_stand_in or self.is_measurement)

    @property
    def threaded(self) -> bool:
        """Whether it runs samples or quantizes layers, and so can use several cores."""
        return self.cost.passes > 0 or self.is_package

    @cached_property
    def module(self) -> str:
        return self.spec.__module__.removeprefix("npumake.").replace(".", "/")

    @cached_property
    def is_told_target(self) -> bool:
        """Whether the spec holds the target. Stages that read it from the MBLT share one spec among targets."""
        return any(each.name == "target" for each in fields(self.spec))
