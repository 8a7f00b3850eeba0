"""Float execution, in onnxruntime."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np
import onnx
import onnxruntime as ort

from npumake.errors import NpumakeError
from npumake.graph.model import Graph, Node, subgraphs
from npumake.numerics import Array


class Session:
    """Runs one graph. `run` may be called from several threads at once."""

    def __init__(self, graph: Graph, *, threads: int = 1, optimize: bool = True) -> None:
        require_known_operators(graph)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Spinning workers would take the cores from the simulator, which runs between our calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Fused integer kernels saturate on some CPUs.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        read = {t.name for node in graph.nodes for t in node.inputs + node.captures} | {t.name for t in graph.outputs}
        weights = {name: np.ascontiguousarray(value) for name, value in graph.weights.items() if name in read}
        self._weights = [ort.OrtValue.ortvalue_from_numpy(value) for value in weights.values()]
        options.add_external_initializers(list(weights), self._weights)
        self._inputs = [tensor.name for tensor in graph.inputs]
        self._outputs = [tensor.name for tensor in graph.outputs]
        try:
            self._session = ort.InferenceSession(
                graph.proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _refusal("load", error) from error

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """`tensors` may hold more than the graph's inputs."""
        feeds = {name: tensors[name] for name in self._inputs}
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))
        except Exception as error:
            raise _refusal("run", error) from error


def unknown_operators(graph: Graph) -> dict[Node, list[str]]:
    """The operators that onnxruntime has never heard of, by the node that is or holds them."""
    found = {node: _unknown_in(node.proto, graph.opset) for node in graph.nodes}
    return {node: operators for node, operators in found.items() if operators}


def require_known_operators(graph: Graph) -> None:
    if unknown := unknown_operators(graph):
        lines = [f'node "{node.name}": {op} is an unknown operator' for node, ops in unknown.items() for op in ops]
        raise NpumakeError(
            "\n".join(lines) + "\n  neither the NPU nor onnxruntime runs these: export them as standard operators"
        )


def _unknown_in(node: onnx.NodeProto, opset: int) -> list[str]:
    inner = [op for graph in subgraphs(node) for each in graph.node for op in _unknown_in(each, opset)]
    standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, opset)
    if standard or (node.domain, node.op_type) in _extensions():
        return inner
    return [f"{node.domain}.{node.op_type}".lstrip("."), *inner]


@cache
def _extensions() -> frozenset[tuple[str, str]]:
    kernels = ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return frozenset((kernel.domain, kernel.op_name) for kernel in kernels)


def _refusal(verb: str, error: Exception) -> NpumakeError:
    # Drop onnxruntime's status prefix and its C++ source locations.
    cause = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ .*?\) ", "", str(error)).strip()
    return NpumakeError(
        f"onnxruntime cannot {verb} the float model: {cause}\n  check the inputs, or export the model again"
    )
