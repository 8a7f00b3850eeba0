"""The vendor's helpers that prepare calibration samples: a folder of .npy files, and a .txt list of them."""

import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from npumake.api import File
from npumake.data.find import files_under, is_photo
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.files import read_text, replacing, write_bytes

__all__ = ["make_calib", "make_calib_man"]


def make_calib(
    args_pre: File | Mapping[str, Any],
    data_dir: File,
    save_dir: File = ".",
    save_name: str = "calib",
    max_size: int = -1,
    *,
    seed: int = 0,
    remove_npy: bool = False,
) -> str:
    """As `make_calib_man`, with the preprocessing from a YAML recipe."""
    from npumake.qb.calibration_yaml import read_recipe

    return make_calib_man(
        read_recipe(args_pre), data_dir, save_dir, save_name, max_size, seed=seed, remove_npy=remove_npy
    )


def make_calib_man(
    pre_ftn: Callable[[str], Any],
    data_dir: File,
    save_dir: File = ".",
    save_name: str = "calib",
    max_size: int = -1,
    *,
    seed: int = 0,
    remove_npy: bool = False,
) -> str:
    """Saves `pre_ftn(path)` for at most `max_size` files, which `seed` picks. Gives the list's path.

    What an earlier call wrote there is replaced. `remove_npy` also removes the folder's other .npy files.
    """
    import numpy as np

    folder, listing = Path(save_dir, save_name).absolute(), Path(save_dir, f"{save_name}.txt")
    if Path(data_dir).resolve().is_relative_to(folder.resolve()):
        raise ConfigError(f"{folder}: holds data_dir\n  give another save_name")
    files = _files_in(Path(data_dir), {folder.resolve(), listing.resolve()})
    if max_size == 0:
        raise ConfigError("max_size: is 0\n  give a count, or -1 for all files")
    if 0 < max_size < len(files):
        files = sorted(random.Random(seed).sample(files, max_size))
    earlier = set(read_text(listing).splitlines()) if listing.is_file() else set()
    written = {folder / f"{number:05}.npy": file for number, file in enumerate(files)}
    for output, file in written.items():
        array = np.asarray(result := pre_ftn(str(file)))
        if array.dtype.kind not in "fiub":
            raise NpumakeError(f"{file}: pre_ftn gave a {type(result).__name__}\n  have it return one array of numbers")
        with replacing(output) as stream:
            np.save(stream, array)
    others = [each for each in sorted(folder.glob("*.npy")) if each not in written]
    for stale in (each for each in others if remove_npy or str(each) in earlier):
        stale.unlink()
    if any(each.exists() for each in others):
        warn(f"{folder}: holds other .npy files too\n  calibrate on {listing}, or pass  remove_npy=True")
    write_bytes(listing, "".join(f"{each}\n" for each in written).encode())
    return os.fspath(listing)


def _files_in(folder: Path, outputs: set[Path]) -> list[Path]:
    """The photos, or where there are none, every file."""
    files = [
        each
        for each in (files_under(folder) if folder.is_dir() else ())
        if outputs.isdisjoint([each.resolve(), each.parent.resolve()])
    ]
    if not files:
        raise NpumakeError(f"{folder}: {'holds no files' if folder.is_dir() else 'is no folder'}\n  check data_dir")
    return list(filter(is_photo, files)) or files
