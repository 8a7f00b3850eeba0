"""Drives rknn-toolkit2 in Rockchip's own Python, which has no npumake. As a program it compiles model.onnx."""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

COMPILED = "model.rknn"
_QUERY, _NO_RANDOM_ADDRESSES = 0xFFFFFFFF, 0x0040000
_INHERITED = ("LD_LIBRARY_PATH", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED", "TMPDIR")


def _built(verbose: bool) -> Any:
    from rknn.api import RKNN

    request, toolkit = json.loads(Path("request.json").read_text(encoding="utf-8")), RKNN(verbose=verbose)
    # Level 3 changes the model's scales, and that rule can undo another for ever, on an input that is transposed.
    options = {"optimization_level": 2, "disable_rules": ["swap_reshape_transpose_v2"]}
    _require(toolkit.config(target_platform=request["platform"], **options), "config")
    _require(toolkit.load_onnx("model.onnx"), "load_onnx")
    _require(toolkit.build(do_quantization=False), "build")
    return toolkit


def _require(status: int, step: str) -> None:
    if status:
        sys.exit(f"RKNN.{step} returned {status}")


def start() -> Callable[[list[Any]], list[Any]]:
    """Build model.onnx for the simulator, which cannot load a compiled file."""
    toolkit = _built(verbose=False)
    _require(toolkit.init_runtime(), "init_runtime")
    return lambda inputs: toolkit.inference(inputs, data_format=["nchw"] * len(inputs))


def _restart_at_fixed_addresses() -> None:
    """The compiler leaves stray pointers in its file, which are the same only if the process's addresses are."""
    personality = ctypes.CDLL(None).personality
    current = personality(_QUERY)
    if not current & _NO_RANDOM_ADDRESSES and personality(current | _NO_RANDOM_ADDRESSES) != -1:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)


if __name__ == "__main__":
    _restart_at_fixed_addresses()
    _require(_built(verbose=True).export_rknn(COMPILED), "export_rknn")
