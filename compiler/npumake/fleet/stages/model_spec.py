"""What the import of a model depends on."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from npumake.config.settings import InputSetting, Llm
from npumake.errors import NpumakeError
from npumake.fleet.keys.dependencies.places import name_of
from npumake.fleet.keys.dependencies.values import PLACE
from npumake.fleet.keys.ingredients import Recipe
from npumake.fleet.manifest.model_source import ModelSource, Script
from npumake.frontends.source.backends import BACKENDS, Backend
from npumake.frontends.source.locate import locate
from npumake.frontends.source.model_files import Names, model_files
from npumake.hub import HubFile


def add_model(recipe: Recipe, given: ModelSource, llm: Llm | None) -> None:
    recipe.add_values("inputs", given.inputs)
    recipe.add_values("model", {key: value for key, value in given.options.items() if key != "weights"})
    kind = "script" if isinstance(given.model, Script) else "factory"
    reads = [recipe.add_file(f"{kind} input {n}", each) for n, each in enumerate(given.reads, 1)]
    if isinstance(given.model, Script):
        _add_script(recipe, given, given.model, reads)
        return
    sidecars = _remembered(recipe, "sidecars", _sidecars)
    inputs = {name: InputSetting(**setting) for name, setting in given.inputs.items()}
    source = locate(given.model, given.backend, inputs, given.options, sidecars, recipe.fetch, llm)
    if llm:
        recipe.add_values("compile.llm.passage_length", llm.passage_length)
    for name, file in model_files(source, sidecars).items():
        if file == source.path or file.exists():  # Else the import says what is missing, and why it is needed.
            recipe.add_file(name, file)
    _add_backend(recipe, BACKENDS[source.backend])
    if source.factory:
        recipe.add_values("model.factory", f"{source.factory.module}:{source.factory.function}")
        recipe.user_code.append(source.factory.top_level)
        recipe.ingredients[f"{PLACE}the factory's modules"] = " ".join(map(name_of, source.factory.folders))
    if source.trust_remote_code:
        recipe.user_code.append(source.path.absolute())
    recipe.arguments["source"] = replace(source, path=source.path.absolute()).to_data()


def _add_script(recipe: Recipe, given: ModelSource, script: Script, reads: list[str]) -> None:
    options = dict(given.options)
    if isinstance(weights := options.get("weights"), Path | HubFile):
        options["weights"] = recipe.add_file("weights file", weights)
    recipe.add_values("model.args", script.args)
    recipe.user_code.append(script.file.absolute())
    recipe.ingredients[f"{PLACE}the script's working folder"] = name_of(script.folder)
    _add_backend(recipe, BACKENDS[given.backend or "onnx"])
    recipe.arguments |= {"script": [recipe.add_file("script", script.file), *reads, *script.args]}
    recipe.arguments |= {"folder": str(script.folder.absolute()), "inputs": given.inputs, "options": options}


def _add_backend(recipe: Recipe, backend: Backend) -> None:
    recipe.arguments["backend"] = backend.name
    recipe.add_values("backend", backend.name)
    recipe.ingredients |= {f"code {module}": recipe.digests.of_code(module) for module in backend.code}
    _add_installed(recipe, backend.distributions)


def _add_installed(recipe: Recipe, distributions: Iterable[str]) -> None:
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            recipe.ingredients[f"library {name.lower().replace('_', '-')}"] = _version(name)


_version = cache(metadata.version)


def _remembered(recipe: Recipe, what: str, find: Callable[[Path], list[str]]) -> Names:
    return lambda file: recipe.digests.fact(f"{what} of {recipe.digests.of(file.absolute())}", lambda: find(file))


def _sidecars(model: Path) -> list[str]:
    from npumake.graph.storage import sidecars  # ONNX is slow to import, and most builds meet no new model.

    try:
        return sidecars(model)
    except NpumakeError:
        return []  # The import says what is wrong with it.
