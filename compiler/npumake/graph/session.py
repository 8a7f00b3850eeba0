"""Float execution: in onnxruntime, but for the nodes that a plugin's NumPy kernel runs."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

import numpy as np

from npumake.errors import NpumakeError
from npumake.graph.custom import Provider, nested, providers, unknown_nodes
from npumake.graph.devices import CPU
from npumake.graph.interface import UNCHECKED
from npumake.graph.kernel_call import KernelCall
from npumake.graph.model import Graph, operator_name
from npumake.graph.ort_session import OrtSession, Running
from npumake.graph.skeleton import describe_unknown
from npumake.numerics import Array


class Session:
    """Runs one graph, with the plugins that were in force when it was made. Several threads may call `run` at once."""

    def __init__(
        self,
        graph: Graph,
        *,
        threads: int = 1,
        optimize: bool = True,
        provider: str = CPU,
        pooled: bool = False,
        profile_in: Path | None = None,
    ) -> None:
        require_known_operators(graph)
        self._steps = list(_steps(graph, providers(graph), Running(threads, optimize, provider, pooled, profile_in)))
        self._outputs = [tensor.name for tensor in graph.outputs]
        self._constants = {tensor.name: tensor.array for tensor in graph.outputs if tensor.is_constant}

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """Run the graph and return its outputs. `tensors` may hold more than the graph's inputs."""
        known = {**tensors, **self._constants}
        for step in self._steps:
            known |= step.run(known)
        return {name: known[name] for name in self._outputs}

    def end_profiling(self) -> list[Path]:
        """Write the profiler's records into the folder `profile_in`, and return their files."""
        return [step.end_profiling() for step in self._steps if isinstance(step, OrtSession)]


def made_up_input(graph: Graph) -> dict[str, Array]:
    """Make up a value for an input. Integers may be indices, sizes or masks, and 1 suits all three."""
    random = np.random.default_rng(0)
    return {
        t.name: np.asarray(random.random(t.shape) if t.is_float else np.ones(t.shape), t.dtype) for t in graph.inputs
    }


def unknown_operators(graph: Graph) -> list[str]:
    """List, once each, the operators that neither onnxruntime nor a plugin runs."""
    return list(dict.fromkeys(operator_name(node) for _, node in unknown_nodes(graph)))


def require_known_operators(graph: Graph) -> None:
    if unknown := describe_unknown(graph):
        raise NpumakeError(unknown)
    if unknown := graph.metadata.get(UNCHECKED, ""):
        raise NpumakeError(
            f"the model was imported without a plugin for {unknown}, so the import could not be checked\n"
            "  parse or build the source model again, with the plugin"
        )


def _steps(graph: Graph, provided: Mapping[str, Provider], running: Running) -> Iterator[OrtSession | KernelCall]:
    libraries = dict.fromkeys(each.library for each in provided.values() if each.library)
    kernels = {name: each.kernel for name, each in provided.items() if each.kernel}
    if not kernels:
        yield OrtSession(graph, libraries, running)
        return
    for node in graph.nodes:
        if held := [kernels[name] for name in map(operator_name, [*nested(node.proto)][1:]) if name in kernels]:
            remedy = "give the operator a decomposition or a library, which can"
            raise held[0].fault(node.name, f"cannot run inside the body of {node.op}", remedy)
    for has_kernel, group in groupby(graph.nodes, lambda node: node.op in kernels):
        nodes = list(group)
        if has_kernel:
            yield from (KernelCall(node, kernels[node.op]) for node in nodes)
        elif (part := graph.extract(nodes, *graph.boundary(nodes))).outputs:
            yield OrtSession(part, libraries, running)
