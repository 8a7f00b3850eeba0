"""The vendor's names for targets and for the ways that cores share work."""

from npumake.config.named import find
from npumake.config.schemes import schemes_for
from npumake.config.target import Target, read_target
from npumake.errors import ConfigError, warn
from npumake.toolchains.mobilint.option_values import OptionValue

USUAL_TARGET = "aries-rb"
_OTHER_NAMES = {"aries": "aries-rb", "aries2": "aries-rb", "regulus": "regulus-ra", "regulus-rb-usb": "regulus-rb"}


def target_named(entry: OptionValue | None) -> Target:
    if entry is None:
        warn(f"no target_device is given, so the target is {USUAL_TARGET}")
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
