"""npumake: make for NPU models. The names in `__all__` are the public Python interface."""

from typing import TYPE_CHECKING, Any

from npumake.errors import ConfigError, NpumakeError, NpumakeWarning
from npumake.version import __version__

if TYPE_CHECKING:
    from npumake.api import compile, load

RULES: str
"""The Snakefile, for a workflow of your own to include or to use as a module."""

__all__ = ["RULES", "ConfigError", "NpumakeError", "NpumakeWarning", "__version__", "compile", "load"]


def __getattr__(name: str) -> Any:
    """Importing the package costs nothing until one of its functions is used."""
    if name not in __all__:
        raise AttributeError(f"module 'npumake' has no attribute {name!r}")
    if name == "RULES":
        from npumake.config.resources import SNAKEFILE

        return str(SNAKEFILE)
    from npumake import api

    return getattr(api, name)
