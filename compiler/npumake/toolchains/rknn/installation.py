"""Finds Rockchip's toolkit, which lives in a Python environment of its own, without loading it."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from npumake.errors import NpumakeError

VARIABLE = "NPUMAKE_RKNN_PYTHON"
TOOLKIT = "rknn-toolkit2"
REMEDY = f"make its environment, and set {VARIABLE} as that says:  python -m npumake.toolchains.rknn FOLDER"
_ASK_VERSION = (
    f"import importlib.metadata as m, json; print(json.dumps([d.version for d in m.distributions(name={TOOLKIT!r})]))"
)


def versions() -> dict[str, str]:
    return {TOOLKIT: _toolkit_version(python())}


def python() -> Path:
    """The interpreter that has the toolkit. Links are kept, since a virtual environment's Python is one."""
    named = os.environ.get(VARIABLE)
    if not named:
        raise NpumakeError(f"Rockchip's targets need {TOOLKIT}, and {VARIABLE} is not set\n  {REMEDY}")
    if not (found := shutil.which(Path(named).expanduser())):
        raise NpumakeError(f"{VARIABLE} is {named}, which is not a program\n  {REMEDY}")
    return Path(found).absolute()


@cache
def _toolkit_version(interpreter: Path) -> str:
    try:
        command = [str(interpreter), "-I", "-c", _ASK_VERSION]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
        found = json.loads(answer.stdout)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise NpumakeError(f"{VARIABLE} is {interpreter}, which does not run as Python\n  {REMEDY}") from error
    if not found:
        raise NpumakeError(f"{VARIABLE} is {interpreter}, which has no {TOOLKIT}\n  {REMEDY}")
    return str(found[0])
