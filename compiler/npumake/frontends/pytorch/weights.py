"""Fills a network from safetensors or a checkpoint. Nothing in the file is ever run."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from npumake.errors import NpumakeError, listing
from npumake.frontends.framework_errors import reported

_HOLDERS = ("state_dict", "model_state_dict", "model", "net", "weights")
"""Where training scripts keep the weights, beside the optimizer's state."""
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")


def load_weights(network: Any, file: Path, name: str) -> None:
    wanted, found = network.state_dict(), _state(file)
    if not wanted.keys() & found.keys():
        found = {_WRAPPERS.sub("", key): tensor for key, tensor in found.items()}
    # Safetensors holds one of several tied tensors.
    loaded = {wanted[key].data_ptr() for key in found.keys() & wanted.keys() if torch.is_tensor(wanted[key])}
    tensors = {key: value for key, value in wanted.items() if torch.is_tensor(value)}
    problems = describe_misfits(
        [
            key
            for key, t in tensors.items()
            if key not in found and t.data_ptr() not in loaded and not key.endswith("num_batches_tracked")
        ],
        [key for key in found if key not in wanted],
        [
            (key, found[key].shape, t.shape)
            for key, t in tensors.items()
            if key in found and found[key].shape != t.shape
        ],
    )
    if problems:
        raise NpumakeError(
            f"{file}: does not fit {name}{problems}\n  give the weights that were saved from this network"
        )
    network.load_state_dict(found, strict=False)


def describe_misfits(missing: list[str], unexpected: list[str], reshaped: list[tuple[str, Any, Any]]) -> str:
    kinds = {
        "missing": missing,
        "unexpected": unexpected,
        "of another shape": [f"{key} is {list(found)}, not {list(wanted)}" for key, found, wanted in reshaped],
    }
    return "".join(f"\n  {len(keys)} {kind}: {listing(keys, most=20)}" for kind, keys in kinds.items() if keys)


def _state(file: Path) -> Mapping[str, Any]:
    if not file.is_file():
        raise NpumakeError(f"{file}: {'is a folder' if file.is_dir() else 'does not exist'}\n  name the weights' file")
    with reported(f"{file}: is truncated, or holds no PyTorch weights", "save or copy it again"):
        content = _read(file)
    holders = [content, *(content.get(key) for key in _HOLDERS)] if isinstance(content, Mapping) else []
    for each in holders:
        if isinstance(each, Mapping) and each and all(map(torch.is_tensor, each.values())):
            return each
    held = f"; it holds {listing(map(str, content))}" if isinstance(content, Mapping) and content else ""
    raise NpumakeError(f"{file}: has no state dict{held}\n  save one:  torch.save(model.state_dict(), FILE)")


def _read(file: Path) -> Any:
    if file.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file

        return load_file(file)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise NpumakeError(f"{file}: is truncated, or holds no PyTorch weights\n  save or copy it again") from error
        raise NpumakeError(
            f"{file}: holds the Python object {named[1]}, and loading that could run any code\n"
            "  save only the weights:  torch.save(model.state_dict(), FILE)"
        ) from error


def weights_read(network: Any, names: Sequence[str], run: Callable[[], object]) -> list[str]:
    """Return those of the named weights that `run` gives to any operator. The others, as for training, are idle."""
    weights = network.state_dict()
    with _Operands() as operands:
        run()
    return [name for name in names if name not in weights or _memory(weights[name]) in operands.seen]


def _memory(tensor: Any) -> int:
    """The address of a dense tensor's storage, which its views share."""
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


class _Operands(TorchDispatchMode):  # type: ignore[misc]
    """Notes the memory of every tensor that PyTorch's operators are given."""

    def __init__(self) -> None:
        super().__init__()
        self.seen = set[int]()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update(_memory(each) for each in tree_leaves((args, kwargs)) if torch.is_tensor(each))
        return operator(*args, **kwargs or {})
