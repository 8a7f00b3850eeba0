"""Runs a function in a child process, and lists the files that users' code touched in it or in what it started."""

import json
import multiprocessing
import os
import re
import select
import socket
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal, TypeVar

from npumake.errors import NpumakeError
from npumake.fleet.keys.dependencies import system_calls
from npumake.fleet.keys.dependencies.python_hooks import (
    LOG_VARIABLE,
    Hooks,
    is_installed,
    open_kinds,
    signature_or_none,
)

_STARTUP = Path(__file__).with_name("startup")
_POLL_SECONDS = 0.5
_READ_AT_START_UP = re.compile(r"-packages/(_(?!_pycache__/[^_])|[^/]*\.pth$)")
"""Installed files that every Python reads: `.pth` files, and the private modules that they import."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Access:
    kind: Literal["read", "write", "list", "probe", "test", "load", "variable"]
    """A `test` is a probe by the user's own code. A `load` reads an installed file, perhaps for npumake itself."""
    path: str
    """Or a variable's name."""
    signature: list[int] | None
    """The file's size, times and inode just before the access. None if there was no such file."""


def watch(function: Callable[[], Result], user_packages: tuple[str, ...]) -> tuple[Result, list[Access]]:
    """Call `function`, and list the files and variables that users' code accessed meanwhile.

    `function` must raise nothing. `user_packages` are the paths of installed code that counts as the user's.
    """
    context, (ours, theirs) = multiprocessing.get_context("fork"), socket.socketpair()
    results, sender = context.Pipe(duplex=False)
    with NamedTemporaryFile(prefix="npumake-") as log, ours, results:
        child = context.Process(target=_run, args=(function, user_packages, log.name, theirs, sender))
        with theirs, sender:
            child.start()
        accesses, returned = list[Access](), list[Result]()
        listeners = socket.recv_fds(ours, 1, 1)[1]
        waiting = [results.fileno(), *listeners]
        while waiting and child.is_alive():
            ready = _readable(waiting)
            if results.fileno() in ready:
                waiting.remove(results.fileno())
                returned += _received(results)
            if listeners and listeners[0] in ready:
                accesses += _served(listeners[0], child.pid)
        returned = returned or (_received(results) if results.poll() else [])
        child.join()
        for listener in listeners:
            os.close(listener)
        if not returned:
            raise NpumakeError(
                f"the step's process ended with status {child.exitcode} and no result\n"
                "  check the memory that is free, and any native code that your Python files load"
            )
        return returned[0], [*(Access(*json.loads(line)) for line in log), *accesses]


def _run(
    function: Callable[[], object], user_packages: tuple[str, ...], log: str, parent: socket.socket, sender: Connection
) -> None:
    os.environ[LOG_VARIABLE] = log
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    Hooks(log, user_packages).install()
    listeners = [each for each in [system_calls.report_opens()] if each is not None]
    socket.send_fds(parent, [b"."], listeners)
    for listener in listeners:
        os.close(listener)
    sender.send(function())


def _readable(descriptors: list[int]) -> list[int]:
    """List the listeners that have something to read.

    A listener hangs up when its last process has ended, and reading it then would block.
    """
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    events = poll.poll(1000 * _POLL_SECONDS)
    return [descriptor for descriptor, event in events if event & select.POLLIN]


def _received(results: Connection) -> list[Result]:
    try:
        return [results.recv()]
    except EOFError:
        return []


def _served(listener: int, step_process: int | None) -> list[Access]:
    """Lets one paused call go on, and gives its accesses. Files that do not exist are left to Python's hooks."""
    if (paused := system_calls.next_open(listener)) is None:
        return []
    accesses = []
    if paused.path and not _READ_AT_START_UP.search(paused.path):
        signature = signature_or_none(paused.path)
        kinds = [kind for kind in open_kinds(paused.flags) if signature or kind == "write"]
        if is_installed(paused.path) and os.path.exists(f"/proc/{step_process}/task/{paused.thread}"):
            kinds = ["load"] if "read" in kinds and not paused.path.endswith((".py", ".pyc")) else []
        accesses = [Access(kind, paused.path, signature) for kind in kinds]  # type: ignore[arg-type]
    system_calls.resume(listener, paused)
    return accesses
