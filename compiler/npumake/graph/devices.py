"""Which of onnxruntime's providers a `device` setting stands for on this machine."""

import subprocess
import sys
from functools import cache
from typing import Any

from npumake.errors import warn

CPU = "CPUExecutionProvider"
_GPUS: dict[str, dict[str, str]] = {
    "CUDAExecutionProvider": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    "MIGraphXExecutionProvider": {},
    "ROCMExecutionProvider": {},
}
"""With options for whole float32 products, and for algorithms that do not depend on a timing."""

_PROBE = """
import sys
import onnxruntime as ort

for name in [name for name in sys.argv[1:] if name in ort.get_available_providers()]:
    from onnx import parser

    model = parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }')
    if name in ort.InferenceSession(model.SerializeToString(), providers=[name]).get_providers():
        sys.exit(print(name))
"""


def providers_for(provider: str) -> list[Any]:
    """List onnxruntime's providers for a device. The CPU takes the nodes that a GPU has no kernel for."""
    return [CPU] if provider == CPU else [(provider, _GPUS[provider]), CPU]


def provider_of(device: str) -> str:
    return _working_gpu() if device == "gpu" else CPU


def calibration_provider(device: str) -> str:
    if (provider := provider_of(device)) == CPU and device == "gpu":
        warn(
            "device: gpu: onnxruntime has no GPU provider that works here, so the CPU calibrates\n"
            "  install onnxruntime-gpu in place of onnxruntime and check the driver, or set  device: cpu"
        )
    return provider


@cache
def _working_gpu() -> str:
    """Probe the GPU in another process, since one that has started CUDA cannot fork workers that use it."""
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE, *_GPUS], capture_output=True, text=True)
    return next((name for name in _GPUS if probe.stdout.splitlines()[-1:] == [name]), CPU)
