"""A package as one QDQ ONNX model, for other runtimes."""

import onnx

from npumake.errors import ConfigError, listing
from npumake.graph.model import Graph
from npumake.package.contents import Package
from npumake.toolchains.registry import toolchain_named

QDQ_FILE = "model.onnx"
"""Among a real chip's files."""


def why_no_qdq(package: Package) -> str | None:
    """Why a real chip's package cannot be exported, if it cannot."""
    if not (files := package.deployed_files) or QDQ_FILE in files:
        return None
    return f"a package for {package.target.name} has no QDQ ONNX form, only {listing(sorted(files))}"


def as_qdq(package: Package) -> Graph:
    if why := why_no_qdq(package):
        raise ConfigError(f"{why}\n  get those with  npumake export --deploy,  or compile the model for cpu-int8")
    if model := package.deployed_files.get(QDQ_FILE):
        return Graph(onnx.ModelProto.FromString(model), {})
    graph: Graph = toolchain_named("qdq").emit(package.quantized_graph())
    return graph
