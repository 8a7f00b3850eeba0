"""Loads and calls a user's Python function. What it raises is reported at its own file and line."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from npumake.config.data import Function
from npumake.errors import NpumakeError, suggestion
from npumake.files import digest_json, read_bytes


class UserFunction:
    """Calls take turns, so the function need not be safe for threads."""

    def __init__(self, function: Function) -> None:
        self._function, self._lock = function, threading.Lock()
        # Not an import, which would write bytecode beside the file and trust it after a quick edit.
        source, module = read_bytes(function.file), ModuleType(f"npumake_user_{digest_json(str(function))[:12]}")
        module.__file__, sys.modules[module.__name__] = str(function.file), module
        with self._reporting():
            exec(compile(source, function.file, "exec", dont_inherit=True), vars(module))
        callables = {name: value for name, value in vars(module).items() if callable(value)}
        if function.name not in callables:
            remedy = suggestion(function.name, callables) if callables else "define it there"
            raise NpumakeError(f'{function.file}: has no function "{function.name}"\n  {remedy}')
        self._call = callables[function.name]

    def __str__(self) -> str:
        return str(self._function)

    def __call__(self, **arguments: Any) -> Any:
        """The arguments go by position. Their names are for the message when they do not fit."""
        with self._lock, self._reporting(f"have it take ({', '.join(arguments)})"):
            return self._call(*arguments.values())

    @contextmanager
    def _reporting(self, if_never_entered: str = "mend the file") -> Iterator[None]:
        file = str(self._function.file)
        try:
            yield
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            cause = str(error)
            if isinstance(error, SyntaxError) and error.filename == file:
                lines, cause = [error.lineno], error.msg
            where, remedy = (f"{file}:{lines[-1]}", "mend that line") if lines else (self, if_never_entered)
            raise NpumakeError(f"{where}: {type(error).__name__}: {cause}\n  {remedy}") from error
