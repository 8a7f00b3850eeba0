"""What each command runs under. Errors and warnings become messages and an exit status."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from npumake.errors import NpumakeError, NpumakeWarning
from npumake.report.console import print_error, print_warning


def collect_garbage_seldom() -> None:
    """Makes collections rare. They take much of the time that libraries need to load, and 0.3 s at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def reported_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith("utf"):
        sys.stdout.reconfigure(errors="replace")  # Its encoding may lack what a report or a model writes.
    try:
        with warnings.catch_warnings(action="default", category=NpumakeWarning):
            warnings.showwarning = lambda message, *_: print_warning(str(message))
            yield
    except NpumakeError as error:
        print_error(str(error))
        sys.exit(error.exit_status)
    except BrokenPipeError:
        raise
    except OSError as error:
        print_error(
            f"{error.filename or 'a file'}: {error.strerror}\n  check the path, its permissions and the free space"
        )
        sys.exit(1)
