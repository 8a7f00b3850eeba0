"""Finds which of npumake's own modules a stage can run, by following their import statements.

A module is named by its path in the package, without `.py`; any other file keeps its suffix. Statements are found as
text, since parsing every module would take longer than a whole build that has nothing to do.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from npumake.config.resources import PACKAGE

_IMPORT = re.compile(r"from npumake([\w.]*) import (\([^)]*\)|.*)")
_TOOLCHAIN = re.compile(r'toolchain_named\("(\w+)"\)')
_FOR_TYPES_ONLY = re.compile(r"if TYPE_CHECKING:\n(?:    .*\n|\n)+")
_IMPORTED_WHOLE = {
    "lowering/registry": "lowering/ops",
    "evaluate/detection/decoder": "evaluate/decoders",
    "evaluate/scoring/choice": "evaluate/metrics",
}
"""Modules that import every file of a folder by name."""


def modules_reached(roots: Iterable[str], never_runs: tuple[str, ...] = ()) -> set[str]:
    """`roots` and all that they import, short of the modules and folders in `never_runs`.

    Of `fleet` only the stages count. The rest chooses and moves files, whose digests are in the key.
    """
    reached, waiting, barred = set[str](), list(roots), tuple(f"{each}/" for each in never_runs)
    while waiting:
        module = waiting.pop()
        is_plumbing = module.startswith("fleet/") and not module.startswith("fleet/stages/")
        if not (module in reached or is_plumbing or f"{module}/".startswith(barred)):
            reached.add(module)
            waiting += imported_by(module)
    return reached


@cache
def imported_by(module: str) -> tuple[str, ...]:
    """What a module imports itself, with what the functions of `api` that it calls import."""
    if "." in module:
        return ()
    if module == "api":
        return tuple(_imports(_api_functions()[""]))
    text = _source(module)
    found = [*_imports(text), *_imports(_api_source(re.findall(r"api\.(\w+)\(", text)))]
    if folder := _IMPORTED_WHOLE.get(module):
        found += [f"{folder}/{file.stem}" for file in (PACKAGE / folder).glob("*.py")]
    return (*found, *filter(None, [module_at(os.path.dirname(module))]))


def toolchain_module(name: str) -> str:
    return f"toolchains/{name}/toolchain"


@cache
def toolchain_files(name: str) -> tuple[str, ...]:
    """All in a toolchain's folder, since it may start a module as a program, or read a file, without importing it."""
    files = (each for each in (PACKAGE / "toolchains" / name).rglob("[!.]*.*") if "__pycache__" not in each.parts)
    return tuple(sorted(file.relative_to(PACKAGE).as_posix().removesuffix(".py") for file in files))


@cache
def module_at(path: str) -> str | None:
    """The module that importing `path` runs: a file, or a package's `__init__`."""
    return next((each for each in (path, f"{path}/__init__") if path and os.path.isfile(file_of(each))), None)


def file_of(module: str) -> str:
    return f"{PACKAGE}/{module}" if "." in module else f"{PACKAGE}/{module}.py"


def _source(module: str) -> str:
    with open(file_of(module), encoding="utf-8") as file:
        return _FOR_TYPES_ONLY.sub("", file.read())


def _imports(text: str) -> Iterator[str]:
    for dotted, names in _IMPORT.findall(text):
        path = dotted.replace(".", "/").lstrip("/")
        yield from filter(None, [found := module_at(path)])
        if found != path:  # From a package, the names may be modules.
            yield from filter(None, (module_at(f"{path}/{name}".lstrip("/")) for name in re.findall(r"\w+", names)))
    yield from map(toolchain_module, _TOOLCHAIN.findall(text))


@cache
def _api_functions() -> dict[str, str]:
    """The text of each function of `api`, and under "" what comes before them. Each imports its own stage."""
    head, *parts = re.split(r"\ndef (\w+)", _source("api"))
    return {"": head} | dict(zip(parts[::2], parts[1::2], strict=True))


def _api_source(called: list[str]) -> str:
    """The text of these functions of `api`, and of those that they call."""
    texts: dict[str, str] = {}
    while called:
        if (name := called.pop()) not in texts and name in _api_functions():
            texts[name] = _api_functions()[name]
            called += re.findall(r"(?<![.\w])(\w+)\(", texts[name])
    return "\n".join(texts.values())
