"""Finds Vela and LiteRT without loading either."""

from importlib import metadata

from npumake.errors import ConfigError

PACKAGES = ("ethos-u-vela", "ai-edge-litert", "flatbuffers")


def versions() -> dict[str, str]:
    try:
        return {package: metadata.version(package) for package in PACKAGES}
    except metadata.PackageNotFoundError as error:
        raise ConfigError(
            f"an Ethos-U target needs {error.name}\n  install it:  pip install 'npumake[ethos]'"
        ) from error
