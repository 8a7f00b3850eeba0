"""The input of the stages that read the source model: its files, and what the manifest says about it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path

from npumake.config.settings import InputSetting, Llm
from npumake.errors import NpumakeError
from npumake.fleet.keys.code import module_at
from npumake.fleet.keys.dependencies.places import name_of
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import FACTORY, SCRIPT, Ingredient, IngredientKind
from npumake.fleet.keys.inputs import KeyedInput, KeyInputs
from npumake.fleet.manifest.model_source import ModelSource, Script
from npumake.fleet.stages.stage import Context
from npumake.frontends.source.backends import BACKENDS, Backend
from npumake.frontends.source.locate import locate
from npumake.frontends.source.model_files import model_files
from npumake.frontends.source.source import Source

_version = cache(metadata.version)


@dataclass(frozen=True, eq=False)
class ModelFiles(KeyedInput):
    declared: ModelSource
    """As in the manifest, with the files that a script or a factory reads fetched."""
    origin: Source | Script
    files: dict[str, Path]
    """By their names in the key."""

    @classmethod
    def of(cls, context: Context, llm: Llm | None) -> "ModelFiles":
        declared = context.manifest.source
        model, reads = declared.model, tuple(map(context.local, declared.reads))
        kind = "script" if isinstance(model, Script) else "factory"
        files = {f"{kind} input {number}": file for number, file in enumerate(reads, 1)}
        if isinstance(model, Script):
            weights = {"weights": context.local(each)} if (each := declared.options.get("weights")) else {}
            files |= {SCRIPT.subject: model.file} | {f"{name} file": file for name, file in weights.items()}
            script = Script(model.file.absolute(), model.args, model.folder.absolute())
            return cls(replace(declared, reads=reads, options={**declared.options, **weights}), script, files)
        sidecars = partial(_sidecars, context.digests)
        source = locate(model, declared.backend, _inputs(declared), declared.options, sidecars, context.fetch, llm)
        for name, file in model_files(source, sidecars).items():
            if file == source.path or file.exists():  # Else the import says what is missing, and why it is needed.
                files[name] = file
        return cls(replace(declared, reads=reads), replace(source, path=source.path.absolute()), files)

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.origin.backend if isinstance(self.origin, Source) else self.declared.backend or "onnx"]

    @property
    def inputs(self) -> dict[str, InputSetting]:
        return _inputs(self.declared)

    def add_to(self, key: KeyInputs) -> None:
        key.add_setting("inputs", self.declared.inputs)
        key.add_setting("model", {name: value for name, value in self.declared.options.items() if name != "weights"})
        for name, file in self.files.items():
            key.add_file(Ingredient(IngredientKind.MODEL, name), file)
        _add_backend(key, self.backend)
        if isinstance(origin := self.origin, Script):
            key.add_setting("model.args", origin.args)
            key.user_code.append(origin.file)
            key.ingredients[Ingredient(IngredientKind.PLACE, "the script's working folder")] = name_of(origin.folder)
            return
        if origin.passage_length:
            key.add_setting("compile.llm.passage_length", origin.passage_length)
        if factory := origin.factory:
            key.add_setting(FACTORY.subject, f"{factory.module}:{factory.function}")
            key.user_code.append(factory.top_level)
            key.ingredients[Ingredient(IngredientKind.PLACE, "the factory's modules")] = " ".join(
                map(name_of, factory.folders)
            )
        if origin.trust_remote_code:
            key.user_code.append(origin.path)


def _inputs(declared: ModelSource) -> dict[str, InputSetting]:
    return {
        name: InputSetting(**{"fed_from" if key == "from" else key: value for key, value in setting.items()})
        for name, setting in declared.inputs.items()
    }


def _add_backend(key: KeyInputs, backend: Backend) -> None:
    key.add_setting("backend", backend.name)
    key.modules += filter(None, [module_at(f"frontends/{backend.front_end.replace('.', '/')}")])
    for name in backend.distributions:
        with suppress(metadata.PackageNotFoundError):
            key.ingredients[Ingredient(IngredientKind.LIBRARY, name.lower().replace("_", "-"))] = _version(name)


def _sidecars(digests: Digests, model: Path) -> list[str]:
    """The files that hold an ONNX model's weights, remembered by the model's digest."""

    def parsed() -> list[str]:
        from npumake.graph.storage import sidecars  # ONNX is slow to import, and most builds meet no new model.

        try:
            return sidecars(model)
        except NpumakeError:
            return []  # The import says what is wrong with it.

    return list(digests.fact(f"sidecars of {digests.of(model.absolute())}", parsed))
