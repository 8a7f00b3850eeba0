"""The ONNX front end."""

import logging
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from npumake.config.settings import InputSetting
from npumake.errors import NpumakeError, warn
from npumake.files import canonical_json
from npumake.frontends import limits
from npumake.frontends.check import check_import
from npumake.frontends.inputs import bind_inputs
from npumake.graph.interface import FIXED_INPUTS
from npumake.graph.model import Graph
from npumake.graph.session import unknown_operators
from npumake.graph.storage import load_graph
from npumake.passes.canonical import canonicalize
from npumake.passes.convert import freeze, thaw
from npumake.passes.names import name_nodes
from npumake.passes.precision import widen_float16
from npumake.passes.shapes import infer_shapes
from npumake.passes.windows import defeats_onnxruntime, explicit_windows

NEWEST_RUNNABLE_OPSET = 28
LEAST_AGREEMENT_DB = 60.0
LEAST_FLOAT16_AGREEMENT_DB = 25.0

for _library in ("onnx_ir", "onnxscript"):
    logging.getLogger(_library).setLevel(logging.ERROR)  # They warn of each node that they do not fold.


def import_onnx(path: Path, inputs: Mapping[str, InputSetting], threads: int) -> Graph:
    label = path.name
    loaded = load_graph(path)
    limits.check_structure(loaded, label)
    _check_connected(loaded, label)
    try:
        model = _runnable(loaded)
        fixed = bind_inputs(model, inputs, label)
        infer_shapes(model)
        if any(map(defeats_onnxruntime, model.graph.all_nodes())):
            explicit_windows(model)
        source = freeze(model)
        limits.check_sizes(source, label)
        was_half = widen_float16(model)
        canonicalize(model)
    except (ir.serde.SerdeError, ir.passes.PassError, RuntimeError, ValueError) as error:
        cause = error.__cause__ or error
        raise NpumakeError(f"{path}: is not a valid ONNX model: {cause}\n  export it again") from error
    if fixed:
        model.metadata_props[FIXED_INPUTS] = canonical_json(fixed).decode()
    graph = freeze(model)
    limits.check_sizes(graph, label)
    if unknown_operators(source):
        warn(f"{label}: has operators that onnxruntime cannot run, so the import was not checked against it")
        return graph
    try:
        check_import(source, graph, LEAST_FLOAT16_AGREEMENT_DB if was_half else LEAST_AGREEMENT_DB, threads)
    except NpumakeError as error:
        raise NpumakeError(f"{path}: {error}") from error
    return graph


def _check_connected(graph: Graph, label: str) -> None:
    read = [*graph.outputs, *(tensor for node in graph.nodes for tensor in node.operands)]
    loose = {t.name: None for t in read if not (t.is_constant or t in graph.producer or t in graph.inputs)}
    problems = [f'{label}: nothing computes the tensor "{name}"' for name in loose]
    if problems or not graph.outputs:
        raise NpumakeError("\n".join(problems or [f"{label}: has no outputs"]) + "\n  export the model again")


def _runnable(graph: Graph) -> ir.Model:
    """The source with only the changes that it needs to be run and compared."""
    model = thaw(graph)
    model.ir_version = max(model.ir_version, 7)  # Before 4, every weight had to be an input too.
    # Later opsets only add operators, or widen what the old ones accept.
    model.opset_imports.pop("ai.onnx", None)
    model.opset_imports[""] = min(graph.opset, NEWEST_RUNNABLE_OPSET)
    common.RemoveInitializersFromInputsPass()(model)
    common.TopologicalSortPass()(model)
    common.InlinePass()(model)
    common.RemoveUnusedNodesPass()(model)
    name_nodes(model)
    return model
