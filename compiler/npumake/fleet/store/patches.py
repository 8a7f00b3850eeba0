"""Stores a file that repeats the imported model's weights as a patch, so that the store holds those weights once.

A patch is a line of JSON and then the file's own bytes. The line names the base, a file of the import's entry, and
lists the parts in turn: how many own bytes come first, and then an offset and a length in the base.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import BinaryIO

from npumake.files import canonical_json, digest_file, replacing
from npumake.graph.wire import weight_spans

SUFFIX = ".patch"
LEAST_SAVING = 1 << 16
"""In bytes. A file that would shrink by less is kept whole."""
_BASES = {"model.mblt": "graph.onnx", "model.mblt.data": "graph.onnx.data"}
_CHUNK = 1 << 20


def make_patches(folder: Path, files: Mapping[str, str], base: Path, base_files: Mapping[str, str]) -> dict[str, str]:
    """Replace what files of a new entry can be by patches. Return each patch's digest, by the name of its file."""
    patches = {}
    for name, base_name in _BASES.items():
        if name not in files or base_name not in base_files:
            continue
        with _mapped(folder / name) as new, _mapped(base / base_name) as old:
            if files[name] == base_files[base_name]:
                shared = [(slice(0, len(new)), 0)]
            else:
                shared = [] if name.endswith(".data") else [*_shared_weights(new, old)]
            if sum(span.stop - span.start for span, _ in shared) < LEAST_SAVING:
                continue
            _write(patch := folder / (name + SUFFIX), new, base_name, shared)
        (folder / name).unlink()
        patches[name] = digest_file(patch)
    return patches


def restore(patch: Path, base: Path, target: BinaryIO) -> None:
    """Write the file that a patch stands for. `base` is the import's entry."""
    with patch.open("rb") as own:
        header = json.loads(own.readline())
        with (base / Path(header["base"]).name).open("rb", buffering=0) as old:
            for literal, offset, length in header["parts"]:
                target.write(own.read(literal))
                old.seek(offset)
                for done in range(0, length, _CHUNK):
                    target.write(old.read(min(length - done, _CHUNK)))
        shutil.copyfileobj(own, target)


def _shared_weights(new: mmap, old: mmap) -> Iterator[tuple[slice, int]]:
    """The places of the weights that the base has too, each with its offset there."""
    known = dict(weight_spans(old))
    for name, span in weight_spans(new):
        if name in known and new[span] == old[known[name]]:
            yield span, known[name].start


def _write(patch: Path, new: mmap, base_name: str, shared: list[tuple[slice, int]]) -> None:
    ends = [0, *(span.stop for span, _ in shared)]
    starts = [*(span.start for span, _ in shared), len(new)]
    parts = [(span.start - end, at, span.stop - span.start) for (span, at), end in zip(shared, ends, strict=False)]
    with replacing(patch) as file:
        file.write(canonical_json({"base": base_name, "parts": parts}) + b"\n")
        file.writelines(new[end:start] for end, start in zip(ends, starts, strict=True))


@contextmanager
def _mapped(file: Path) -> Iterator[mmap]:
    with file.open("rb") as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as mapped:
        yield mapped
