"""Finds the version of onnxruntime without loading it."""

from importlib.metadata import PackageNotFoundError, version

from npumake.errors import NpumakeError

DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu")


def versions() -> dict[str, str]:
    for name in DISTRIBUTIONS:
        try:
            return {"onnxruntime": version(name)}
        except PackageNotFoundError:
            continue
    raise NpumakeError("onnxruntime is not installed\n  install it:  pip install onnxruntime")
