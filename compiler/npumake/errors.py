"""What npumake raises and warns of. Every message says what, where and what to do."""

import difflib
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NpumakeError(Exception):
    """A model, its data or a package cannot be used."""

    exit_status = 1


class ConfigError(NpumakeError):
    """Wrong usage or configuration."""

    exit_status = 2


class CompilerError(NpumakeError):
    """The compiler broke one of its own invariants."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}\n  this is a fault in npumake: please report it, with the model if you can")


class NpumakeWarning(UserWarning):
    """Something that the user should know, but that does not stop the work."""


def warn(message: str) -> None:
    """Points at the line of the caller's own code that called npumake."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = next((n for n, name in enumerate(modules, 1) if not name.startswith(("npumake", "contextlib"))), 2)
    warnings.warn(message, NpumakeWarning, stacklevel=depth)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gathers npumake's warnings into the yielded list, each once. Others are shown as usual."""
    messages: list[str] = []
    with warnings.catch_warnings(action="always", category=NpumakeWarning):
        show = warnings.showwarning

        def collect(message: Warning | str, category: type[Warning], *where: object) -> None:
            if category is not NpumakeWarning:
                show(message, category, *where)  # type: ignore[arg-type]
            elif str(message) not in messages:
                messages.append(str(message))

        warnings.showwarning = collect  # type: ignore[assignment]
        yield messages


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The nearest valid spelling of `word` or, when none is near, the valid ones."""
    spellings = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    if nearest:
        return f'did you mean "{spellings[nearest[0]]}"?'
    return f"choose from: {listing(spellings.values(), most=20)}"


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names joined by commas, cut short when there are many."""
    every = list(names)
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest
