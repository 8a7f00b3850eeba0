"""The vendor's names for targets and for the ways that cores share work."""

import os

from npumake.config.named import find
from npumake.config.schemes import schemes_for
from npumake.config.target import Target, read_target
from npumake.errors import ConfigError, warn
from npumake.toolchains.mobilint.option_values import OptionValue
from npumake.toolchains.mobilint.options import TARGET_VARIABLE

USUAL_TARGET = "aries-rb"
_OTHER_NAMES = {"aries": "aries-rb", "aries2": "aries-rb", "regulus": "regulus-ra", "regulus-rb-usb": "regulus-rb"}


def target_named(entry: OptionValue | None) -> Target:
    """The target that an option names. Without one, it is the environment's, or else the usual one."""
    if entry is None and os.environ.get(TARGET_VARIABLE):
        entry = OptionValue(os.environ[TARGET_VARIABLE], TARGET_VARIABLE)
    if entry is None:
        warn(f"no target_device is given, so the target is {USUAL_TARGET}\n  name one, or set {TARGET_VARIABLE}")
        return read_target(find("target", USUAL_TARGET))
    if (name := _OTHER_NAMES.get(entry.value, entry.value)) != entry.value:
        warn(f"{entry.where}: {entry.value} is taken as {name}")
    try:
        return read_target(find("target", name))
    except ConfigError as error:
        raise ConfigError(f"{entry.where}: {error}") from error


def scheme_for(entry: OptionValue, target: Target) -> str:
    """Translate the vendor's core mode to one of the target's schemes."""
    scheme: str = "global8" if entry.value == "global" else entry.value
    try:
        schemes_for(scheme, target)
    except ConfigError as error:
        raise ConfigError(f"{entry.where}: {error}") from error
    return scheme
