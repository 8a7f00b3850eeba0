"""One onnxruntime session, and which operators onnxruntime and its operator libraries have."""

import re
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from npumake.errors import NpumakeError
from npumake.graph.devices import CPU, providers_for
from npumake.graph.model import Graph
from npumake.numerics import Array

_POOL_LOCK = threading.Lock()


class Running(NamedTuple):
    threads: int
    optimize: bool
    provider: str
    pooled: bool
    """Whether tensors come from one arena for all such sessions, which suits those that run one after another."""
    profile_in: Path | None = None
    """A folder for the profiler's record of every node that runs."""


class OrtSession:
    def __init__(self, graph: Graph, libraries: Iterable[Path], running: Running) -> None:
        options, provider = _options(libraries, running.threads), running.provider
        if running.pooled:
            with _POOL_LOCK:
                _register_pool()
            options.add_session_config_entry("session.use_env_allocators", "1")
            options.enable_mem_pattern = False
        if running.profile_in:
            options.enable_profiling, options.profile_file_prefix = True, str(running.profile_in / str(id(self)))
        if not running.optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        read = {t.name for node in graph.nodes for t in node.inputs + node.captures} | {t.name for t in graph.outputs}
        weights = {name: np.ascontiguousarray(value) for name, value in graph.weights.items() if name in read}
        self._inputs = [tensor.name for tensor in graph.inputs]
        self._outputs = [tensor.name for tensor in graph.outputs]
        try:
            self._weights = [ort.OrtValue.ortvalue_from_numpy(value) for value in weights.values()]
            options.add_external_initializers(list(weights), self._weights)
            model, providers = graph.proto.SerializeToString(), providers_for(provider)
            self._session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _refusal("load", error) from error
        if provider not in self._session.get_providers():
            raise NpumakeError(f"onnxruntime's {provider} did not start\n  check the GPU's driver, or set  device: cpu")

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {name: tensors[name] for name in self._inputs}
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))
        except Exception as error:
            raise _refusal("run", error) from error

    def end_profiling(self) -> Path:
        """Write the profiler's record, and return its file."""
        return Path(self._session.end_profiling())


def is_extension(node: onnx.NodeProto) -> bool:
    """Whether onnxruntime has a kernel of this name, in ONNX's domain or one of its own."""
    return (node.domain, node.op_type) in _kernels()


@cache
def library_has(library: Path, domain: str, op_type: str) -> bool:
    """Whether a library has an operator. It cannot be listed, but a known operator's bare node fails differently."""
    node = helper.make_node(op_type, [], ["y"], domain=domain)
    graph = helper.make_graph([node], "question", [], [onnx.ValueInfoProto(name="y")])
    opsets = [helper.make_opsetid(name, version) for name, version in ({domain: 1} | {"": 18}).items()]
    model, options = helper.make_model(graph, opset_imports=opsets, ir_version=8), _options([library], 1)
    try:
        ort.InferenceSession(model.SerializeToString(), options, providers=[CPU])
    except Exception as error:
        return not re.search("is not a registered function/op|No Op registered for", str(error))
    return True


def _options(libraries: Iterable[Path], threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Spinning workers would take the cores from the simulator, which runs between our calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Fused integer kernels saturate on some CPUs.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    for library in libraries:
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:
            raise NpumakeError(
                f"{library}: cannot be loaded as an operator library: {_cause(error)}\n"
                f"  build it for this machine and for onnxruntime {ort.__version__}, exporting RegisterCustomOps"
            ) from error
    return options


@cache
def _register_pool() -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


@cache
def _kernels() -> frozenset[tuple[str, str]]:
    kernels = ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return frozenset((kernel.domain, kernel.op_name) for kernel in kernels)


def _refusal(verb: str, error: Exception) -> NpumakeError:
    return NpumakeError(
        f"onnxruntime cannot {verb} the float model: {_cause(error)}\n  check the inputs, or export the model again"
    )


def _cause(error: Exception) -> str:
    """Return an error's text without onnxruntime's status prefix and its C++ source locations."""
    return re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ .*?\) ", "", str(error)).strip()
