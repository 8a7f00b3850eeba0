"""Whether each real chip's toolchain is installed, and loads."""

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from npumake.doctor.installed import Installed, pip
from npumake.doctor.probing import failures
from npumake.errors import NpumakeError
from npumake.report.doctor import Check, State
from npumake.toolchains.installed import versions_of
from npumake.toolchains.rknn import installation as rockchip

AREA = "toolchains"
MAKE_ROCKCHIP_ENVIRONMENT = shlex.join([sys.executable, "-m", "npumake.toolchains.rknn", "rknn-env"])


@dataclass(frozen=True)
class VendorTools:
    toolchain: str
    use: str
    modules: tuple[str, ...]
    """What must load."""
    extra: str | None = None
    distributions: tuple[str, ...] = ()
    """Those that the extra brings."""


TOOLCHAINS = (
    VendorTools("cpu", "cpu-int8", ("onnxruntime",)),
    VendorTools("qnn", "Qualcomm's HTP", ("onnxruntime_qnn",), "qnn", ("onnxruntime-qnn",)),
    VendorTools(
        "ethos",
        "Arm's Ethos-U",
        ("ethosu.vela.vela", "ethosu.regor", "ai_edge_litert.interpreter"),
        "ethos",
        ("ethos-u-vela", "ai-edge-litert"),
    ),
)
"""Those that live in npumake's own environment."""


def check_toolchains(installed: Installed) -> Iterator[Check]:
    for each in TOOLCHAINS:
        yield _in_this_environment(each, installed)
    yield _rockchip()


def _in_this_environment(tools: VendorTools, installed: Installed) -> Check:
    try:
        versions = versions_of(tools.toolchain)
    except NpumakeError as error:
        command = pip("install", f"npumake[{tools.extra}]" if tools.extra else "onnxruntime")
        return Check(AREA, tools.toolchain, "absent", str(error).partition("\n")[0], command)
    for module, why in failures(tools.modules).items():
        name = installed.provider(module.partition(".")[0]) or installed.provider(next(iter(versions))) or module
        return Check(AREA, tools.toolchain, "broken", f"{module} does not load: {why}", installed.reinstall(name))
    return _working(tools.toolchain, tools.use, versions)


def _rockchip() -> Check:
    """A variable that is set and leads to no toolkit is a fault, where one that is not set is a choice."""
    try:
        versions = rockchip.versions()
    except NpumakeError as error:
        state: State = "broken" if os.environ.get(rockchip.VARIABLE) else "absent"
        return Check(AREA, "rknn", state, str(error).partition("\n")[0], MAKE_ROCKCHIP_ENVIRONMENT)
    for why in failures(["rknn.api"], str(rockchip.python())).values():
        return Check(AREA, "rknn", "broken", f"{rockchip.TOOLKIT} does not load: {why}", MAKE_ROCKCHIP_ENVIRONMENT)
    return _working("rknn", "Rockchip's NPUs", versions)


def _working(toolchain: str, use: str, versions: dict[str, str]) -> Check:
    return Check(AREA, toolchain, "ok", f"{', '.join(map(' '.join, versions.items()))}, for {use}")
