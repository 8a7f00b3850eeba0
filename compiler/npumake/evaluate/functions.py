"""Loads and calls a user's Python function. What it raises is reported at its own file and line."""

import threading
from typing import Any

from npumake.config.data import Function
from npumake.errors import NpumakeError, suggestion
from npumake.plugins.user_code import reporting, run_file


class UserFunction:
    """A function from a user's file. Calls hold a lock, so it need not be thread-safe."""

    def __init__(self, function: Function) -> None:
        self._function, self._lock = function, threading.Lock()
        module = run_file(function.file)
        callables = {name: value for name, value in vars(module).items() if callable(value)}
        if function.name not in callables:
            remedy = suggestion(function.name, callables) if callables else "define it there"
            raise NpumakeError(f'{function.file}: has no function "{function.name}"\n  {remedy}')
        self._call = callables[function.name]
        self.label = f"{function.file.name}:{function.name}"
        """Its name without the folder, which is one machine's."""

    def __str__(self) -> str:
        return str(self._function)

    def __call__(self, **arguments: Any) -> Any:
        """Call the function with the arguments by position. Their names appear only in the error for a misfit."""
        with self._lock, reporting(str(self._function.file), str(self), f"have it take ({', '.join(arguments)})"):
            return self._call(*arguments.values())
