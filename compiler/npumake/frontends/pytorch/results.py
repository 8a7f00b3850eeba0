"""Names the tensors in what a network returns."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch

from npumake.numerics import Array


def named_tensors(result: Any, inputs: Collection[str]) -> dict[str, Any]:
    """Name a result's tensors by their keys and fields, or else "output", or "output_0", "output_1" and so on."""
    leaves, named = list(_leaves(result, ())), dict[str, Any]()
    for path, tensor in leaves:
        if not (path and isinstance(path[0], str)):
            path = ("output", *path) if len(leaves) > 1 else ("output",)
        name = "_".join(map(str, path))
        while name in named or name in inputs:
            name += "_out"
        named[name] = tensor
    return named


def to_arrays(tensors: Mapping[str, Any]) -> dict[str, Array]:
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    items: list[tuple[Any, Any]] = []
    if isinstance(value, Mapping):
        items = list(value.items())
    elif is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in fields(value)]
    elif isinstance(value, tuple | list):
        items = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    for key, item in items:
        yield from _leaves(item, (*path, key))
