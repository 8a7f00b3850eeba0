"""A versioned .npz file with a JSON header, whose bytes depend on nothing but its contents."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from npumake.errors import NpumakeError
from npumake.files import canonical_json, replacing
from npumake.numerics import Array


def save_archive(path: Path, version: int, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    members = {"header": np.frombuffer(canonical_json({**header, "version": version}), np.uint8), **arrays}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_archive(path: Path, version: int, what: str) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        found = header["version"]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise NpumakeError(f"{path}: is not npumake's {what}, or is damaged\n  build it again") from error
    if found != version:
        raise NpumakeError(f"{path}: is version {found} of the {what}\n  build it again")
    return header, arrays
