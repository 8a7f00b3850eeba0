"""The installed versions against those that the project's lock file records."""

from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from npumake.doctor.installed import Installed, pip
from npumake.doctor.toolchains import MAKE_ROCKCHIP_ENVIRONMENT
from npumake.errors import NpumakeError
from npumake.fleet.results.lock import LOCK, Lock
from npumake.report.doctor import Check
from npumake.toolchains.rknn import installation as rockchip
from npumake.version import __version__

AREA = "lock"


def check_lock(installed: Installed) -> list[Check]:
    if not LOCK.exists():
        return [Check(AREA, "file", "ok", f"there is no {LOCK} here to compare versions with")]
    try:
        locked = Lock.read().versions
    except NpumakeError as error:
        what, _, remedy = str(error).partition("\n")
        return [Check(AREA, "file", "broken", f"{what}; {remedy.strip()}")]
    return [*_drift(installed, locked)] or [Check(AREA, "versions", "ok", f"all {len(locked)} are as in {LOCK}")]


def _drift(installed: Installed, locked: Mapping[str, set[str]]) -> Iterator[Check]:
    for name, wanted in sorted(locked.items()):
        provider = _provider(installed, name)
        version = __version__ if name == "npumake" else installed.versions.get(provider)
        if name == rockchip.TOOLKIT:
            version = _rockchip_version()
        if wanted == {version}:
            continue
        detail = f"is {version or 'not installed'}, but was locked at {' and '.join(sorted(wanted))}"
        if len(wanted) > 1:
            yield Check(AREA, name, "warning", f"{detail}, so no install fits the whole fleet", "npumake lock")
        elif name == rockchip.TOOLKIT:
            yield Check(AREA, name, "warning", detail, "npumake lock" if version else MAKE_ROCKCHIP_ENVIRONMENT)
        else:
            yield Check(AREA, name, "warning", detail, pip("install", f"{provider}=={min(wanted)}"))


def _rockchip_version() -> str | None:
    """Rockchip's toolkit lives in an environment of its own."""
    try:
        return rockchip.versions()[rockchip.TOOLKIT]
    except NpumakeError:
        return None


def _provider(installed: Installed, name: str) -> str:
    """Find the installed distribution that a locked library's name stands for.

    A key names onnxruntime whichever build of it is installed, but any other library by its own name.
    """
    return (installed.provider(name) if name == "onnxruntime" else None) or canonicalize_name(name)
