"""Opens .npy and .npz files so that a stack of any length costs the memory of one sample."""

import shutil
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from npumake.errors import NpumakeError
from npumake.files import refuse_lfs_pointer, replacing
from npumake.numerics import Array

UNNAMED = ""
MAX_HELD_BYTES = 4 << 20
"""A larger array in an archive is unpacked to a temporary file, which can be mapped."""
MAX_READ_BYTES = 64 << 10
"""Up to this size, reading a .npy file is quicker than mapping it."""


def save_arrays(arrays: Mapping[str, Array], file: Path) -> None:
    """Write arrays to a .npz file. numpy.savez would take an array named "file" for its own argument."""
    with replacing(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)


class ArrayFile:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._arrays: dict[str, Array | Path] = {UNNAMED: file}
        with self._reading(), file.open("rb") as stream:
            if stream.peek(2).startswith(b"PK"):
                with np.load(stream, allow_pickle=False) as loaded:
                    self._arrays = {
                        each.filename.removesuffix(".npy"): np.asarray(loaded[each.filename])
                        if each.file_size <= MAX_HELD_BYTES
                        else self._unpacked(loaded.zip, each)
                        for each in loaded.zip.infolist()
                    }
            elif file.stat().st_size <= MAX_READ_BYTES:
                self._arrays = {UNNAMED: np.lib.format.read_array(stream, allow_pickle=False)}

    def arrays(self) -> dict[str, Array]:
        """Return the file's arrays by name. It is mapped anew each time, since a lasting map keeps every page read."""
        with self._reading():
            return {
                name: np.load(each, mmap_mode="r", allow_pickle=False) if isinstance(each, Path) else each
                for name, each in self._arrays.items()
            }

    def _unpacked(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Path:
        with archive.open(member) as packed:
            try:
                file = Path(mkdtemp(prefix="npumake-")) / "array.npy"
                weakref.finalize(self, shutil.rmtree, file.parent, ignore_errors=True)
                with file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            except OSError as error:
                raise NpumakeError(
                    f"cannot be unpacked: {error.strerror}\n  set TMPDIR to a folder with more free space"
                ) from error
        return file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            refuse_lfs_pointer(self.file)
            raise NpumakeError(
                "is truncated, or is not a NumPy file of plain numbers\n  write it again with numpy.save or numpy.savez"
            ) from error
