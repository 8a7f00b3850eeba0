"""Quantizes a model with a peer, in a process of its own:  peers.py TOOL MODEL.onnx SAMPLES OUTPUT.onnx

SAMPLES is a folder of .npz files that are already preprocessed, so the peers do not pay for decoding photos.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

PER_CHANNEL_OPSET = 13


def samples_in(folder: Path) -> Iterator[dict[str, Any]]:
    return (dict(np.load(file)) for file in sorted(folder.iterdir()))


def _reader(samples: Path) -> Any:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._samples = samples_in(samples)

        def get_next(self) -> dict[str, Any] | None:
            return next(self._samples, None)

    return Reader()


def with_onnxruntime(model: Path, samples: Path, output: Path, only: list[str] | None = None) -> None:
    from onnxruntime import quantization

    quantization.quantize_static(model, output, _reader(samples), per_channel=True, op_types_to_quantize=only)


def with_qualcomms_settings(model: Path, samples: Path, output: Path, bits: int) -> None:
    """onnxruntime's quantizer, as its QNN provider configures it."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    kind = quantization.QuantType.QUInt16 if bits == 16 else quantization.QuantType.QUInt8
    prepared = output.with_suffix(".prepared.onnx")
    model = prepared if qnn.qnn_preprocess_model(model, prepared) else model
    signed = quantization.QuantType.QInt8
    config = qnn.get_qnn_qdq_config(model, _reader(samples), activation_type=kind, weight_type=signed, per_channel=True)
    quantization.quantize(model, output, config)


def with_nncf(model: Path, samples: Path, output: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # Else it sends telemetry.
    import nncf

    loaded, data = onnx.load(model), list(samples_in(samples))
    transformer = any(node.op_type == "LayerNormalization" for node in loaded.graph.node)
    kind = nncf.ModelType.TRANSFORMER if transformer else None
    onnx.save(nncf.quantize(loaded, nncf.Dataset(data), subset_size=len(data), model_type=kind), output)


def float_passes(model: Path, samples: Path, _: Path) -> None:
    """No tool, but the floor under all of them: each sample is run once, on all cores, and nothing is kept."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = ort.InferenceSession(model, options)
    for sample in samples_in(samples):
        session.run(None, sample)


def recent_enough(model: Path, folder: Path) -> Path:
    """Both peers need opset 13 for per-channel weights."""
    if max(each.version for each in onnx.load(model, load_external_data=False).opset_import) >= PER_CHANNEL_OPSET:
        return model
    converted = onnx.version_converter.convert_version(onnx.load(model), PER_CHANNEL_OPSET)
    converted.ir_version = max(converted.ir_version, 7)
    onnx.save(converted, folder / "converted.onnx")
    return folder / "converted.onnx"


PEERS = {"onnxruntime": with_onnxruntime, "nncf": with_nncf}

if __name__ == "__main__":
    # With a decoder's tied embedding quantized too, onnxruntime writes a model that it cannot run.
    others = {"floor": float_passes, "onnxruntime-gemm": partial(with_onnxruntime, only=["Gemm"])}
    others |= {f"qnn{bits}": partial(with_qualcomms_settings, bits=bits) for bits in (8, 16)}
    (PEERS | others)[sys.argv[1]](*map(Path, sys.argv[2:]))
