"""Where the Snakefile, rules and built-in configuration are: inside a wheel, or in the checkout."""

from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "_resources" if (PACKAGE / "_resources").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
PROFILES = ROOT / "profiles"
SCHEMAS = ROOT / "configs" / "schemas"


@cache
def built_in(kind: str) -> dict[str, Path]:
    """The files of one kind ("target" or "preset"), by name."""
    return {path.stem: path for path in sorted((ROOT / "configs" / f"{kind}s").glob("*.yaml"))}


@cache
def modules_in(folder: str) -> list[str]:
    """The names of the modules in a folder of npumake's, such as "evaluate/metrics". None of them is imported."""
    return sorted(path.stem for path in (PACKAGE / folder).glob("[!_]*.py"))
