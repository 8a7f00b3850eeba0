"""Makes `qbcompiler` and `qbruntime` stand for npumake's modules, unless the vendor's are installed."""

import runpy
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from npumake.version import __version__

COMPILER = "qbcompiler"
_MARK = b"npumake.cli.alias"


def stand_in(name: str, own: str, as_main: bool) -> None:
    """Makes the module `name` stand for ours, unless the vendor's own is installed, even later on the path."""
    others = [entry for entry in sys.path if not _is_alias(name, entry)]
    if (found := PathFinder.find_spec(name, others)) and found.loader:
        _run_vendors(name, others, as_main)
        return
    _announce()
    if as_main:
        import_module("npumake.cli.qb").main()
        return
    alias, source = sys.modules[name], import_module(own)
    members = {member: getattr(source, member) for member in source.__all__}
    vars(alias).update(members, __all__=source.__all__, __version__=__version__, __path__=[])
    sys.modules.update({f"{name}.{key}": each for key, each in members.items() if isinstance(each, ModuleType)})
    if name == COMPILER:
        from npumake.qb.internals import InternalsFinder

        sys.meta_path.append(InternalsFinder())


def main() -> None:
    """The console script `qbcompiler`, which is `python -m qbcompiler`."""
    runpy.run_module(COMPILER, run_name="__main__", alter_sys=True)


def _is_alias(name: str, entry: str) -> bool:
    found = PathFinder.find_spec(name, [entry])
    return bool(
        found and found.origin and found.origin.endswith(f"{name}.py") and _MARK in Path(found.origin).read_bytes()
    )


def _run_vendors(name: str, path: list[str], as_main: bool) -> None:
    whole, sys.path[:] = list(sys.path), path
    try:
        sys.modules.pop(name, None)
        import_module(name)
    finally:
        sys.path[:] = whole
    if as_main:
        runpy.run_module(name, run_name="__main__", alter_sys=True)


@cache
def _announce() -> None:
    sys.stderr.write("This is npumake's stand-in: its packages run on npumake's simulator, not on Mobilint chips.\n")
