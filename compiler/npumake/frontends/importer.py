"""The path that every source takes: converted to ONNX, made static and canonical, and checked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from npumake.data.parallel import Submit, at_once
from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.files import canonical_json, refuse_lfs_pointer
from npumake.frontends import limits, onnx_model
from npumake.frontends.check import check_import, check_reference
from npumake.frontends.converted import LEAST_AGREEMENT_DB, Converted
from npumake.frontends.custom_operators import resolve_custom_operators
from npumake.frontends.feedback import declared_feedback
from npumake.frontends.framework_errors import cause_of, reported
from npumake.frontends.inputs import bind_inputs
from npumake.frontends.quiet import quiet
from npumake.frontends.source.backends import BACKENDS, TRANSFORMERS_CONFIG
from npumake.frontends.source.source import InMemory, Source
from npumake.graph import language
from npumake.graph.class_names import class_names_metadata
from npumake.graph.feedback import feedback_metadata
from npumake.graph.interface import FIXED_INPUTS, UNCHECKED
from npumake.graph.model import Graph
from npumake.graph.passes.canonical import canonicalize
from npumake.graph.passes.convert import freeze, thaw
from npumake.graph.passes.names import name_nodes
from npumake.graph.passes.precision import widen_float16
from npumake.graph.passes.repairs import repair
from npumake.graph.session import unknown_operators

NEWEST_RUNNABLE_OPSET = 28
LEAST_FLOAT16_AGREEMENT_DB = 25.0
LEAST_AGREEMENT_WITH_A_NOISIER_SOURCE_DB = 40.0

for _library in ("onnx_ir", "onnxscript"):
    logging.getLogger(_library).setLevel(logging.ERROR)  # They warn of each node that they do not fold.


def import_source(source: Source, threads: int, submit: Submit = at_once) -> Graph:
    """`submit` runs the comparison of the result with the plain ONNX model, which a caller need not wait for."""
    is_held = isinstance(source, InMemory) and hasattr(source.module, "save_pretrained")
    if source.passage_length and not (
        source.backend == "onnx" or is_held or (source.path / TRANSFORMERS_CONFIG).is_file()
    ):
        raise _no_decoder(source)
    converted = _convert(source)
    is_decoder = language.KEY in {**converted.graph.metadata, **converted.metadata}
    if source.passage_length and not is_decoder:
        raise _no_decoder(source)
    limits.check_structure(converted.graph, source.label)
    _check_connected(converted.graph, source.label)
    try:
        model = _runnable(converted.graph)
        fixed = bind_inputs(model, source.inputs if converted.inputs is None else converted.inputs, source.label)
        resolve_custom_operators(model)
        repair(model)
        plain = freeze(model)
        limits.check_sizes(plain, source.label)
        was_half = widen_float16(model)
        with np.errstate(all="ignore"):  # Folding may take log(0) in a branch that Where then drops.
            # A decoder is written canonical, and folding would fix its count of tokens.
            is_more_exact = not is_decoder and canonicalize(model)
    except (ir.serde.SerdeError, ir.passes.PassError, RuntimeError, ValueError) as error:
        what = "is not" if source.backend == "onnx" else "does not convert to"
        cause = error.__cause__ or error
        raise NpumakeError(f"{source}: {what} a valid ONNX model: {cause}\n  export it again") from error
    model.metadata_props.update({**class_names_metadata(converted.graph.metadata), **converted.metadata})
    if fixed:
        model.metadata_props[FIXED_INPUTS] = canonical_json({n: array.tolist() for n, array in fixed.items()}).decode()
    if unknown := listing(unknown_operators(plain)):
        model.metadata_props[UNCHECKED] = unknown
    graph = freeze(model)
    if feedback := declared_feedback(graph, source.inputs, source.label):
        model.metadata_props.update(feedback_metadata(feedback))
        graph = freeze(model)
    limits.check_sizes(graph, source.label)
    if unknown:
        warn(
            f"{source.label}: can be inspected but not compiled, since onnxruntime cannot run {unknown}\n"
            "  they need a plugin, of which compile and build print a skeleton"
        )
        return graph
    least_db = LEAST_FLOAT16_AGREEMENT_DB if was_half else LEAST_AGREEMENT_DB
    least_db = min(least_db, LEAST_AGREEMENT_WITH_A_NOISIER_SOURCE_DB) if is_more_exact else least_db
    examples = converted.reference.examples if converted.reference else None

    def check() -> None:
        with _naming(source):
            check_import(plain, graph, least_db, threads, examples)

    if not is_decoder:
        submit(check)
    if converted.reference:
        with _naming(source):
            check_reference(converted.reference, plain, graph, fixed, least_db, threads)
    return graph


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except NpumakeError as error:
        raise NpumakeError(f"{source}: {error}") from error


def _no_decoder(source: Source) -> ConfigError:
    return ConfigError(
        f"{source}: the llm settings are for a Transformers decoder, from the hub or from the folder that "
        "save_pretrained writes\n  name that, or leave them out"
    )


def _convert(source: Source) -> Converted:
    backend = BACKENDS[source.backend]
    backend.require()
    if source.backend == "onnx":
        return onnx_model.convert(source)
    _check_present(source)
    remedy = "check that the file is whole and is for this backend, or export the model to ONNX yourself"
    with quiet(), reported(f"{source}: the {backend.name} backend cannot convert it", remedy):
        try:
            converted: Converted = import_module(f"npumake.frontends.{backend.front_end}").convert(source)
        except ImportError as error:
            raise ConfigError(
                f"the {backend.name} backend cannot load its libraries: {cause_of(error)}\n"
                f"  install them:  {backend.install_command}  and if that does not mend it:  npumake doctor"
            ) from error
    return converted


def _check_present(source: Source) -> None:
    if not source.path.exists():
        raise NpumakeError(f"{source}: does not exist\n  check the path")
    refuse_lfs_pointer(source.path)
    if source.weights:
        refuse_lfs_pointer(source.weights)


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
