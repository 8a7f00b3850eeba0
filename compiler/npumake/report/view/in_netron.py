"""Serves an MBLT to Netron, the general model viewer."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import netron

from npumake.graph.storage import sidecars

LOOPBACK = "127.0.0.1"


@contextmanager
def served(path: Path) -> Iterator[str]:
    """Serve a copy of the MBLT and give its address. Netron goes by the suffix, and serves the file's whole folder."""
    with TemporaryDirectory(prefix="npumake-netron-") as folder:
        copy = shutil.copyfile(path, Path(folder, "model.onnx"))
        for name in sidecars(path):
            shutil.copyfile(path.with_name(name), copy.with_name(name))
        host, port = netron.start(str(copy), address=(LOOPBACK, 0), browse=False)
        try:
            yield f"http://{host}:{port}"
        finally:
            netron.stop((host, port))
