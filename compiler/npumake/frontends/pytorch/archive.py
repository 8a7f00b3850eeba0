"""Tells the user which of PyTorch's files they have, where it is not the one that is needed."""

import zipfile

from npumake.errors import ConfigError, NpumakeError
from npumake.frontends.source.backends import NEEDS_A_FACTORY, torch_archive
from npumake.frontends.source.source import Source

_KINDS = {"exported": ("a torch.export program", "torch"), "script": ("a TorchScript module", "torchscript")}
_PICKLE = b"\x80"


def require_archive(source: Source, wanted: str) -> None:
    kind = torch_archive(source.path)
    if kind in _KINDS and kind != wanted:
        raise ConfigError(f"{source}: is {_KINDS[kind][0]}\n  set the backend to {_KINDS[kind][1]}, or leave it out")
    if source.path.is_dir():
        raise ConfigError(f"{source}: is a folder, not {_KINDS[wanted][0]}\n  name the file, or leave the backend out")
    with source.path.open("rb") as file:
        if kind == "checkpoint" or file.read(1) == _PICKLE:
            raise ConfigError(f"{source}: is a checkpoint from torch.save, with no graph in it\n  {NEEDS_A_FACTORY}")
    if kind is None:
        raise NpumakeError(f"{source}: is not {_KINDS[wanted][0]}, or is truncated\n  save or copy it again")
    with zipfile.ZipFile(source.path) as archive:  # PyTorch's reader checks no checksum.
        if archive.infolist()[0].CRC and (damaged := archive.testzip()):
            raise NpumakeError(f"{source}: is damaged, in {damaged}\n  save or copy it again")
