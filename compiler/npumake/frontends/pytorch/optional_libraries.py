"""Says what to install where Transformers lacks one of its optional libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

import torch

from npumake.errors import ConfigError
from npumake.frontends.framework_errors import cause_of
from npumake.frontends.source.source import Source

_NEEDS = {"timm": ("torchvision", "timm"), "torchvision": ("torchvision",)}
"""By the library that an error names: all that it takes. Transformers reports timm as absent without torchvision."""


@contextmanager
def naming_libraries(source: Source) -> Iterator[None]:
    """Reword an error in the block that comes from an absent or broken library. Others pass through."""
    try:
        yield
    except Exception as error:  # Transformers wraps an import's failure in one of several classes.
        said = " ".join(str(each) for each in (error, error.__cause__, error.__context__) if each).lower()
        needed = dict.fromkeys(each for name, needs in _NEEDS.items() if _mentions(said, name) for each in needs)
        if problem := _problem(list(needed)):
            raise ConfigError(f"{source}: {problem}") from error
        if isinstance(error, ImportError):
            raise ConfigError(f"{source}: needs another library: {cause_of(error)}\n  install it with pip") from error
        raise


def _mentions(text: str, library: str) -> bool:
    """Whether the text names the library, other than in a path, as that of a model from timm's repositories does."""
    return library in (word.strip("`'\".,:").partition("::")[0] for word in text.split())


def _problem(libraries: list[str]) -> str | None:
    """Say which of the libraries are absent, or else that torchvision does not load."""
    matching = f"torchvision torch=={torch.__version__.partition('+')[0]}  from the index that torch came from"
    if absent := [name for name in libraries if not find_spec(name)]:
        commands = (f"\n  pip install {matching if name == 'torchvision' else name}" for name in absent)
        return f"needs {' and '.join(absent)}{''.join(commands)}"
    try:
        if libraries:
            import_module("torchvision")
    except Exception as error:  # One that was built for another torch raises RuntimeError.
        return (
            f"needs torchvision, which does not load: {cause_of(error)}\n"
            f"  it must be built for this torch:  pip install --force-reinstall {matching}"
        )
    return None
