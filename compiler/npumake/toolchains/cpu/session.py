"""An onnxruntime session that uses the integer kernels, as an application's does."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime as ort

from npumake.errors import NpumakeError
from npumake.graph.devices import CPU
from npumake.graph.model import Graph
from npumake.graph.storage import load_graph, save_graph
from npumake.numerics import Array
from npumake.toolchains.qdq.deployed import MODEL, scratch_folder


class IntegerSession:
    def __init__(self, graph: Graph, threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning workers would take the cores from the other segments, and from other calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._outputs = [tensor.name for tensor in graph.outputs]
        with scratch_folder() as folder:
            self._session = _loaded(graph, options, folder)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _refusal("run", error) from error


def optimized(graph: Graph) -> Graph:
    """The graph that onnxruntime runs, short of the changes of layout that depend on this machine's CPU."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    with scratch_folder() as folder:
        options.optimized_model_filepath = str(folder / "optimized.onnx")
        _loaded(graph, options, folder)
        return load_graph(folder / "optimized.onnx")


def _loaded(graph: Graph, options: ort.SessionOptions, folder: Path) -> ort.InferenceSession:
    save_graph(graph, folder / MODEL)
    options.log_severity_level = 4
    try:
        return ort.InferenceSession(folder / MODEL, options, providers=[CPU], enable_fallback=False)
    except Exception as error:
        raise _refusal("load", error) from error


def _refusal(verb: str, error: Exception) -> NpumakeError:
    return NpumakeError(
        f"onnxruntime cannot {verb} the quantized model: {error}\n"
        "  to keep the layer that it names in float, end the body before it:  compile: {body: {outputs: [...]}}"
    )
