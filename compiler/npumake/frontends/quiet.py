"""Keeps what frameworks print, log and warn of off the console."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from npumake.errors import NpumakeWarning, warn


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the frameworks' output in the block. npumake's own warnings are held back, and issued at the end."""
    with ExitStack() as stack:
        held: list[warnings.WarningMessage] = []
        stack.callback(_repeat, held)
        stack.enter_context(warnings.catch_warnings(action="always", category=NpumakeWarning))
        warnings.showwarning = lambda *what: held.append(warnings.WarningMessage(*what))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(_closed_console())
        stack.enter_context(redirect_stdout(io.StringIO()))
        yield


def _repeat(held: list[warnings.WarningMessage]) -> None:
    for each in held:
        if each.category is NpumakeWarning:
            warn(str(each.message))


@contextmanager
def _closed_console() -> Iterator[None]:
    """Silence the console's file descriptors, since C++ libraries write past `sys.stderr`."""
    _flush()
    kept, nowhere = {number: os.dup(number) for number in (1, 2)}, os.open(os.devnull, os.O_WRONLY)
    try:
        for number in kept:
            os.dup2(nowhere, number)
        yield
    finally:
        _flush()
        for number, copy in kept.items():
            os.dup2(copy, number)
            os.close(copy)
        os.close(nowhere)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
