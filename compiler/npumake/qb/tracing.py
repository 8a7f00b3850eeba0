"""qbruntime's event trace, in the format that Chrome's and Perfetto's viewers read."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumake.api import File, check_output
from npumake.errors import warn
from npumake.files import write_json


@dataclass
class _Trace:
    file: Path
    events: list[dict[str, Any]] = field(default_factory=list)


_running: list[_Trace] = []
"""The trace that is being recorded, if any."""


def start_tracing_events(path: File) -> bool:
    """Record each `launch` and `infer` until `stop_tracing_events`. Gives False if a trace is running already."""
    if _running:
        warn(
            f"{path}: is not started, since {_running[0].file} is being recorded\n  call  stop_tracing_events()  first"
        )
        return False
    check_output(Path(path), None)
    _running.append(_Trace(Path(path).absolute()))
    return True


def stop_tracing_events() -> None:
    """Write the trace, if one is running."""
    if _running:
        trace = _running.pop()
        write_json(trace.file, {"traceEvents": trace.events, "otherData": {"times": "the simulator's, not a chip's"}})


@contextmanager
def traced(name: str, model: str) -> Iterator[None]:
    """Add the block to the running trace, as one event."""
    start = time.perf_counter_ns() // 1000
    yield
    times = {"ph": "X", "ts": start, "dur": time.perf_counter_ns() // 1000 - start}
    for trace in _running:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        trace.events.append({"name": name, "cat": "simulator", **times, **place, "args": {"model": model}})
