"""The processor, the store and the disks."""

import os
import platform
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from npumake import api
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Store
from npumake.report.doctor import Check, State

CPU_INFO = Path("/proc/cpuinfo")
FULL, LOW = 64 << 20, 2 << 30
"""Free bytes: too few for any build, and too few for one of a large model."""

_FEATURES = (
    "sse4_2",
    "avx",
    "avx2",
    "fma",
    "avx512f",
    "avx512_vnni",
    "avx_vnni",
    "amx_int8",
    "asimd",
    "asimddp",
    "i8mm",
    "sve",
)
"""Those by which NumPy and onnxruntime choose their kernels."""


def check_machine() -> Iterator[Check]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    detail = f"{platform.system()} {platform.machine()}, {api.all_cores()} cores, {_gib(memory)} of memory"
    yield Check("machine", "system", "ok", detail)
    lines = CPU_INFO.read_text(errors="replace").splitlines() if CPU_INFO.exists() else []
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = info.get("flags", info.get("Features", "")).split()
    features = " ".join(each for each in _FEATURES if each in flags) or "its features are not known"
    detail = f"{info.get('model name') or platform.machine()}: {features}"
    if "flags" in info and "avx2" not in flags:
        advice = (
            "without AVX2 builds are slow, and frameworks may crash; in a virtual machine, pass the host's CPU through"
        )
        yield Check("machine", "CPU", "warning", f"{detail}; {advice}")
    else:
        yield Check("machine", "CPU", "ok", detail)


def check_store(store: Store) -> Iterator[Check]:
    """Makes no store where there is none yet."""
    nearest = next(each for each in (store.root, *store.root.parents) if os.path.lexists(each))
    elsewhere = f"export NPUMAKE_STORE={shlex.quote(str(Path.home() / '.cache/npumake'))}"
    if problem := _unusable(nearest):
        own = nearest.is_dir() and nearest.stat().st_uid == os.getuid() and not nearest.stat().st_mode & 0o200
        command = shlex.join(["chmod", "-R", "u+rwX", str(nearest)]) if own else elsewhere
        yield Check("store", "folder", "broken", f"{store.root} cannot be written: {problem}", command)
        return
    entries = [entry for stage in STAGES for entry in (store.root / stage).glob("[!.]*")]
    held = f"holds {len(entries)} results, in {_gib(_size(entries))}" if entries else "is empty"
    yield Check("store", "folder", "ok", f"{store.root} {held}")
    free = shutil.disk_usage(nearest).free
    state: State = "broken" if free < FULL else "warning" if free < LOW else "ok"
    command = "npumake gc" if entries else elsewhere
    yield Check("store", "free space", state, _gib(free), None if state == "ok" else command)


def _unusable(folder: Path) -> str | None:
    """Say why a folder cannot be written, by trying: permissions say nothing of a read-only mount or a quota."""
    try:
        with TemporaryDirectory(prefix=".doctor", dir=folder) as scratch:
            Path(scratch, "file").write_bytes(b"npumake")
    except OSError as error:
        return error.strerror
    return None


def _size(entries: list[Path]) -> int:
    total = 0
    for entry in entries:
        with suppress(OSError):  # A build or a gc may be at work.
            total += sum(file.stat().st_size for file in entry.iterdir())
    return total


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
