"""Turns the accesses of a watched step into its dependencies."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import source_from_cache
from pathlib import Path

from npumake.config.resources import PACKAGE, SCHEMAS
from npumake.fleet.keys.dependencies.places import is_near_project, module_path, name_of, tidy
from npumake.fleet.keys.dependencies.python_hooks import (
    ANYWHERE_ON_THE_PATH,
    INSTALL_FOLDERS,
    is_installed,
    signature_or_none,
)
from npumake.fleet.keys.dependencies.values import value_now
from npumake.fleet.keys.dependencies.watch import Access
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients

_SYSTEM = ("bin", "dev", "etc", "lib", "lib64", "nix", "proc", "run", "sbin", "sys", "usr")
"""The top-level folders of the operating system, which differ between machines that build the same packages."""
_MACHINE_FILE = re.compile(r"^(/tmp)?/\.[^/]*$|/\.onnxruntime(/|$)")
"""Marks of the machine and the session, such as `/.dockerenv`, `/tmp/.ses` and the device id that onnxruntime reads."""
_USERS_IN_THE_SYSTEM = ("/run/media/", "/usr/src/", "/usr/local/src/")
_CREDENTIALS = ("token", "stored_tokens")
"""The Hugging Face client keeps these among its downloads."""
_MODEL_FILE = re.compile(r"\.(onnx|safetensors|pt|pth|pt2|ckpt|h5|keras|pb|tflite|weights|gguf|npy|npz|pkl|pdparams)$")
"""Such a file is the user's wherever it is, as in `~/.keras` or `/usr/local/share`."""
_MACHINE_VARIABLE = re.compile(
    r"^(HOME|HOSTNAME|LOGNAME|USER|PWD|PATH|SHELL|TERM|TE?MP(DIR)?|(PYTHON|LD_|SLURM_|SNAKEMAKE_|NPUMAKE_).*)$"
    r"|_(THREADS|VISIBLE_DEVICES|PROXY|KEY|KEY_ID|PASS)$|TOKEN$|SECRET|PASSW|CREDENTIAL",
    re.IGNORECASE,
)
"""Credentials, and what differs between a build and its jobs, or between machines that build the same packages."""


@dataclass(frozen=True)
class Recording:
    dependencies: Ingredients
    edited: list[str]
    """Files that something else changed after the step had read them."""


def record(accesses: Iterable[Access], declared: Iterable[str], scratch: Iterable[Path]) -> Recording:
    """Turn a watched step's accesses into its dependencies.

    `declared` are the files that the key has already, and `scratch` the folders that hold nothing of the user's.
    """
    first = _first_accesses(accesses)
    opened_to_write = {path: before for (kind, path), before in first.items() if kind == "write"}
    written = {path for path, before in opened_to_write.items() if not before or signature_or_none(path) != before}
    known = {os.path.realpath(path) for path in (*declared, *written)}
    ignored = [*scratch, PACKAGE, SCHEMAS, *_interpreter_folders()]
    absent = (path for (kind, path), before in first.items() if kind == "test" and not before)
    generated = [Path(path) for path in absent if os.path.isfile(path) and _may_matter(Path(path), ignored)]
    known.update(map(os.path.realpath, generated))
    names, edited = {Ingredient(IngredientKind.GENERATED, name_of(path)) for path in generated}, []
    for (kind, path), before in first.items():
        if kind == "variable":
            names.update(() if _MACHINE_VARIABLE.search(path) else [Ingredient(IngredientKind.VARIABLE, path)])
        elif path.startswith(ANYWHERE_ON_THE_PATH):
            names.add(Ingredient(IngredientKind.PRESENCE, path))
        elif is_installed(path):
            names.update(_installed(Path(path)) if kind == "read" else ())
        elif kind != "write" and _may_matter(Path(path), ignored) and os.path.realpath(path) not in known:
            now = signature_or_none(path)
            if kind == "list":
                names.update([Ingredient(IngredientKind.FOLDER, name_of(Path(path)))] if now else ())
            elif kind == "read" and os.path.isfile(path):
                names.update(_user_file(Path(path)))
                edited += [path] if now != before and is_near_project(Path(path)) else []
            elif bool(now) == bool(before) and not os.path.isdir(path):
                is_users = is_near_project(Path(path)) or _MODEL_FILE.search(path)
                names.update([Ingredient(IngredientKind.PRESENCE, name_of(Path(path)))] if is_users else ())
    for loaded in [{*_installed(Path(path))} for kind, path in first if kind == "load" and is_installed(path)]:
        if any(name.kind is IngredientKind.LIBRARY for name in loaded & names):
            names |= loaded
    names -= {Ingredient(IngredientKind.PRESENCE, subject) for kind, subject in names if kind is IngredientKind.FILE}
    digests = Digests()
    return Recording({name: value_now(name, digests) for name in sorted(names)}, edited)


def _first_accesses(accesses: Iterable[Access]) -> dict[tuple[str, str], list[int] | None]:
    """Each file's signature before its first access of each kind.

    A Python that was started without the hooks reads bytecode in place of a module, so that stands for its source.
    """
    first: dict[tuple[str, str], list[int] | None] = {}
    for access in accesses:
        path, signature = access.path, access.signature
        if access.kind != "variable" and not path.startswith(ANYWHERE_ON_THE_PATH):
            path = str(tidy(Path(path)))
        if access.kind == "read" and path.endswith(".pyc") and "/__pycache__/" in path and "/lib/python" not in path:
            signature = signature_or_none(path := str(_source_of(Path(path))))
        first.setdefault((access.kind, path), signature)
    return first


def _interpreter_folders() -> list[Path]:
    return [Path(folder) for folder in (sys.prefix, sys.base_prefix) if not Path.cwd().is_relative_to(folder)]


def _may_matter(path: Path, ignored: Iterable[Path]) -> bool:
    """Whether a file can bear on a result. The system's cannot, nor the home folder's settings and credentials."""
    if any(map(path.is_relative_to, ignored)) or "__pycache__" in path.parts or path.name.startswith("<"):
        return False
    if _MACHINE_FILE.search(str(path)):
        return False
    if _MODEL_FILE.search(path.name) or name_of(path).startswith("~/.cache/"):
        return path.name not in _CREDENTIALS
    if path.is_relative_to(Path.home()) and not (is_near_project(path) and Path.cwd() != Path.home()):
        top = "".join(path.relative_to(Path.home()).parts[:1])
        return path.name not in _CREDENTIALS and (top == ".cache" or not top.startswith("."))
    is_system = "".join(path.parts[1:2]) in _SYSTEM and not str(path).startswith(_USERS_IN_THE_SYSTEM)
    is_system = is_system and not (is_near_project(path) and Path.cwd() != Path("/"))
    return not is_system and (path.name not in _CREDENTIALS or path.is_relative_to(Path.cwd()))


def _user_file(path: Path) -> Iterator[Ingredient]:
    """Name the dependencies on a user's file.

    One that is found through PYTHONPATH is named so, since another value of that variable finds another file.
    """
    yield Ingredient(IngredientKind.FILE, name_of(path))
    if root := max((each for each in module_path() if path.is_relative_to(each)), default=None):
        if path.suffix in (".py", ".so"):
            yield Ingredient(IngredientKind.FILE, f"{ANYWHERE_ON_THE_PATH}{path.relative_to(root)}")
        if library := _owner(root, path):
            yield Ingredient(IngredientKind.LIBRARY, _name(library))


def _installed(path: Path) -> Iterator[Ingredient]:
    """Name the dependencies on an installed file.

    A release is known by its version. A library installed from a folder can change within one, so files count.
    """
    root = next(folder for folder in path.parents if folder.name in INSTALL_FOLDERS)
    if path.parent.name == "__pycache__":
        path = _source_of(path)
    if not path.is_file() or path.is_relative_to(PACKAGE) or path.parent.suffix in (".dist-info", ".egg-info"):
        return
    library = _owner(root, path)
    if root not in module_path():  # It belongs to another Python, which the user's code started.
        yield Ingredient(
            IngredientKind.FILE,
            name_of(next(root.glob(f"{_name(library).replace('-', '_')}-*/RECORD"), path) if library else path),
        )
        return
    if library:
        yield Ingredient(IngredientKind.LIBRARY, _name(library))
    if not library or _is_from_a_folder(library):
        yield Ingredient(IngredientKind.FILE, f"{ANYWHERE_ON_THE_PATH}{path.relative_to(root)}")


def _source_of(bytecode: Path) -> Path:
    try:
        return Path(source_from_cache(str(bytecode)))
    except ValueError:  # Some libraries keep other caches in that folder.
        return bytecode.parent


def _owner(root: Path, path: Path) -> metadata.Distribution | None:
    owners, relative = _owners(root), path.relative_to(root)
    return owners.get(relative.as_posix()) or owners.get(relative.parts[0].partition(".")[0])


@cache
def _owners(root: Path) -> dict[str, metadata.Distribution]:
    """The libraries installed in a folder, by each file that they list or, if they list none, by top-level name."""
    owners: dict[str, metadata.Distribution] = {}
    for library in metadata.distributions(path=[str(root)]):
        files = [line.rsplit(",", 2)[0] for line in (library.read_text("RECORD") or "").splitlines()]
        tops = (library.read_text("top_level.txt") or "").split()
        owners |= dict.fromkeys(files or tops or [_name(library).replace("-", "_")], library)
    return owners


@cache
def _name(library: metadata.Distribution) -> str:
    return library.name.lower().replace("_", "-")


@cache
def _is_from_a_folder(library: metadata.Distribution) -> bool:
    return library.read_text("direct_url.json") is not None
