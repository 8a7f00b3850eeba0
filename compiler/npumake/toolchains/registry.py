"""Finds a toolchain by its name."""

from functools import cache
from importlib import import_module
from typing import Any

from npumake.config.target import Target
from npumake.toolchains.interface import Toolchain


@cache
def toolchain_named(name: str) -> Toolchain[Any, Any]:
    """The `TOOLCHAIN` in that folder's `toolchain.py`. It is loaded only now, as a vendor's library may be absent."""
    toolchain: Toolchain[Any, Any] = import_module(f"npumake.toolchains.{name}.toolchain").TOOLCHAIN
    return toolchain


def toolchain_of(target: Target) -> Toolchain[Any, Any]:
    return toolchain_named(target.toolchain)
