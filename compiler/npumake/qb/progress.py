"""Tells a caller's callback how far a compilation has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from npumake.errors import ConfigError

Callback = Callable[[int, str], object]
"""Takes a per cent, and the name of the stage that starts there."""

_callback = ContextVar[Callback | None]("progress callback", default=None)


@contextmanager
def reporting(callback: Callback | None) -> Iterator[None]:
    """Send the block's reports to the callback, and then 100 per cent if the block succeeds."""
    if not (callback is None or callable(callback)):
        raise ConfigError("progress_callback: is not a function\n  give one that takes a per cent and a message")
    token = _callback.set(callback)
    try:
        yield
        report(100, "done")
    finally:
        _callback.reset(token)


def report(percent: int, message: str) -> None:
    if callback := _callback.get():
        callback(percent, message)
