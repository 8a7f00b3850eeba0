"""Asking for help loads no heavy library."""

import subprocess
import sys

import pytest

HEAVY = {"numba", "numpy", "onnx", "onnxruntime", "onnxscript", "PIL", "scipy", "snakemake", "tensorflow", "torch"}
HEAVY |= {"aiohttp", "fsspec", "grpc", "huggingface_hub", "onnx_ir", "transformers"}


@pytest.mark.parametrize("command", [[], ["build"], ["compile"]])
def test_help_loads_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "npumake", *command, "--help"]
    run = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert "Usage:" in run.stdout and "typer" in loaded
    assert loaded & HEAVY == set()
