"""How many cores this process may use."""

import os
import platform
import re
from pathlib import Path


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    """The kind of processor that this machine has."""
    facts = Path("/proc/cpuinfo")
    named = re.search(r"^(?:model name|CPU part)\s*: (.+)", facts.read_text(), re.MULTILINE) if facts.exists() else None
    return f"{platform.machine()} {named[1] if named else platform.processor()}".strip()
