"""Drives onnxruntime's QNN provider, in a process of its own. As a program it compiles model.onnx."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONTEXT, TRACE, GRAPHS = "model.ctx.onnx", "qnn_op_trace.json", "graphs"


def _session(provider_options: dict[str, str], settings: dict[str, str]) -> Any:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    request = json.loads(Path("request.json").read_text(encoding="utf-8"))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), **request, **provider_options})
    for name, value in settings.items():
        options.add_session_config_entry(name, value)
    return ort.InferenceSession("model.onnx", options, enable_fallback=False)


def start() -> Callable[[list[Any]], list[Any]]:
    """Load model.onnx, which holds a context binary. On x86 the provider emulates the chip."""
    session = _session({}, {})
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


if __name__ == "__main__":
    Path(GRAPHS).mkdir()
    _session(
        {
            "dump_json_qnn_graph": "1",
            "json_qnn_graph_dir": GRAPHS,
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": ".",
        },
        {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": CONTEXT},
    )
