"""Finds a vendor's tools without loading them, or the compiler, so that planning a build stays quick."""

from importlib import import_module

from npumake.config.target import DeviceTarget, Target


def tool_versions(target: Target) -> dict[str, str]:
    """The versions of a target's vendor's tools, by package. The error for a missing one says what to install."""
    return versions_of(target.toolchain) if isinstance(target, DeviceTarget) else {}


def versions_of(toolchain: str) -> dict[str, str]:
    return dict(import_module(f"npumake.toolchains.{toolchain}.installation").versions())
