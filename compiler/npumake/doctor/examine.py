"""Every check, in the order in which they are shown."""

import platform
import sys

from npumake.doctor.consistency import check_consistency
from npumake.doctor.installed import Installed
from npumake.doctor.libraries import EXTRAS, check_libraries, core_libraries
from npumake.doctor.locked import check_lock
from npumake.doctor.machine import check_machine, check_store
from npumake.doctor.toolchains import TOOLCHAINS, check_toolchains
from npumake.fleet.store.entries import Store
from npumake.frontends.source.backends import BACKENDS
from npumake.report.doctor import Check
from npumake.version import __version__


def examine() -> list[Check]:
    installed = Installed()
    optional = [name for backend in BACKENDS.values() for name in backend.distributions]
    optional += [name for extra in EXTRAS for name in extra.distributions]
    optional += [name for tools in TOOLCHAINS for name in tools.distributions]
    extras = [*(each.extra for each in BACKENDS.values() if each.extra), *(each.name for each in EXTRAS)]
    extras += [each.extra for each in TOOLCHAINS if each.extra]
    libraries = check_libraries(installed)
    # A toolchain would be blamed for a broken library that it imports.
    core_loads = all(check.state == "ok" for check in libraries if check.area == "libraries")
    return [
        Check("install", "npumake", "ok", f"{__version__}, on Python {platform.python_version()} at {sys.executable}"),
        *check_consistency(installed, [*core_libraries(installed), *optional], extras),
        *libraries,
        *(check_toolchains(installed) if core_loads else ()),
        *check_lock(installed),
        *check_machine(),
        *check_store(Store.here()),
    ]
