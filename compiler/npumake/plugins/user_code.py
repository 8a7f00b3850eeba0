"""Runs a user's Python. What it raises is reported at its own file and line."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from npumake.errors import NpumakeError
from npumake.files import digest_json, read_bytes
from npumake.plugins.user_modules import UserModules


def run_file(file: Path) -> ModuleType:
    """Runs the file afresh, without cached bytecode. It may import the modules that lie beside it."""
    source, module = read_bytes(file), ModuleType(f"npumake_user_{digest_json(str(file))[:12]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    folder = file.absolute().parent
    with reporting(str(file), str(file), "mend the file"), UserModules([folder]).importable(first=False):
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # For the imports inside its functions.
    return module


@contextmanager
def reporting(file: str, name: str, if_never_entered: str) -> Iterator[None]:
    """Report an exception at the user's own line in `file`.

    `name` and `if_never_entered` are the place and the remedy when no line of `file` was running.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename == file:
            lines, cause = [error.lineno], error.msg
        where, remedy = (f"{file}:{lines[-1]}", "mend that line") if lines else (name, if_never_entered)
        raise NpumakeError(f"{where}: {type(error).__name__}: {cause}\n  {remedy}") from error
