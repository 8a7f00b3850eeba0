"""Words what a framework raises for the person whose model it was."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from npumake.errors import NpumakeError

MAX_CAUSE = 400


@contextmanager
def reported(what: str, remedy: str) -> Iterator[None]:
    """Turn any exception in the block into an error for the user. Frameworks share no narrower base class."""
    try:
        yield
    except NpumakeError:
        raise
    except Exception as error:
        raise NpumakeError(f"{what}: {cause_of(error)}\n  {remedy}") from error


def cause_of(error: BaseException) -> str:
    """Return an exception's first paragraph on one line. The rest is a stack, a graph, or advice for developers."""
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().split("\n\n")[0].split())
    if isinstance(error, LookupError) or not text:
        text = f"{type(error).__name__} {text}".rstrip()
    return text if len(text) <= MAX_CAUSE else f"{text[:MAX_CAUSE]}..."
