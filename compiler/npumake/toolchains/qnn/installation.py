"""Finds the versions of Qualcomm's tools without loading them."""

from importlib.metadata import PackageNotFoundError, version

from npumake.errors import NpumakeError
from npumake.toolchains.cpu import installation as onnxruntime


def versions() -> dict[str, str]:
    try:
        return {**onnxruntime.versions(), "onnxruntime-qnn": version("onnxruntime-qnn")}
    except PackageNotFoundError as error:
        raise NpumakeError(
            "Qualcomm's targets need onnxruntime-qnn, which is not installed\n  install it:  pip install 'npumake[qnn]'"
        ) from error
