"""Applies the plugins to a source model: decomposes its custom operators, or gives their outputs types and shapes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npumake.errors import CompilerError, warn
from npumake.frontends.check import check_import
from npumake.graph.custom import definitions, plain_attributes, provider_of
from npumake.graph.model import Graph, operator_name
from npumake.graph.passes.constants import fold_constants
from npumake.graph.passes.convert import freeze
from npumake.graph.passes.decompose import decompose, operands
from npumake.graph.passes.names import name_nodes
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.session import Session, unknown_operators
from npumake.plugins import Tensor
from npumake.plugins.loading import Definition

LEAST_AGREEMENT_DB = 40.0
"""Between a decomposition and a kernel, which may approximate differently."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def resolve_custom_operators(model: ir.Model) -> None:
    """Resolve a static model's custom operators in order, since each needs the shapes from those before."""
    opset = model.opset_imports[""]
    pending = [n for n in model.graph.all_nodes() if definitions(_kind(n), opset) or provider_of(_kind(n), opset)]
    declared = {value: value.shape for node in pending for value in node.outputs}
    for node in pending:
        model.opset_imports.setdefault(node.domain, 1)
    for value in declared:
        value.shape = None  # It may be stale, and must not be folded into anything.
    for node in pending:
        infer_shapes(model)
        while not all(map(_is_static, node.inputs)) and fold_constants(model):
            infer_shapes(model)
        if node in model.graph.all_nodes():  # Else it was folded away.
            _resolve(model, node, declared)
    if pending:
        name_nodes(model)


def _resolve(model: ir.Model, node: ir.Node, declared: Mapping[ir.Value, ir.Shape | None]) -> None:
    opset, names = model.opset_imports[""], [str(value.name) for value in node.outputs if value.name]
    defined = definitions(_kind(node), opset)
    if decomposition := defined.get("decomposition"):
        before = _computing(model, names) if provider_of(_kind(node), opset) else None
        decompose(node, decomposition, opset)
        if before and (after := _computing(model, names)):
            _compare(before, after, decomposition, str(node.name))
    elif shapes := defined.get("shapes"):
        _apply_shapes(node, shapes)
    elif graph := _computing(model, names):
        _try_out(graph, node, declared)
    else:
        for value in node.outputs:
            value.shape = declared[value]


def _apply_shapes(node: ir.Node, shapes: Definition) -> None:
    name = str(node.name)
    results = shapes.results(name, operands(node), plain_attributes(ir.to_proto(node)), len(node.outputs))
    for value, result in zip(node.outputs, results, strict=True):
        try:
            dtype, value.shape = _type_of(result)
        except (TypeError, ValueError) as error:
            remedy = 'return a type and sizes for each output, as in  Tensor("float32", [1, 3, None])'
            raise shapes.fault(name, f"gave {result!r:.80}", remedy) from error
        if value.dtype not in (None, dtype):
            what = f'gave {dtype.numpy()} for "{value.name}", which the model declares as {value.dtype.numpy()}'
            raise shapes.fault(name, what, "return the model's type")
        value.dtype = dtype


def _type_of(result: Any) -> tuple[ir.DataType, ir.Shape | None]:
    if not isinstance(result, Tensor) or result.dtype is None:
        raise TypeError(result)
    sizes = [None if size is None else operator.index(size) for size in (() if result.shape is None else result.shape)]
    if any(size and size < 0 for size in sizes):
        raise ValueError(sizes)
    return ir.DataType.from_numpy(np.dtype(result.dtype)), None if result.shape is None else ir.Shape(sizes)


def _try_out(graph: Graph, node: ir.Node, declared: Mapping[ir.Value, ir.Shape | None]) -> None:
    """Find a node's output shapes by running it twice on random inputs.

    Two runs may agree by chance on a size that depends on the data, so only a layer that needs it relies on them.
    """
    session, random = Session(graph, optimize=False), np.random.default_rng(0)
    first, second = (
        session.run(
            {
                t.name: np.asarray(random.random(t.shape) if t.is_float else np.ones(t.shape), t.dtype)
                for t in graph.inputs
            }
        )
        for _ in range(2)
    )
    for value in (value for value in node.outputs if isinstance(first.get(str(value.name)), np.ndarray)):
        one, other, stated = first[str(value.name)], second[str(value.name)], declared[value]
        sizes = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=False)]
        if None in sizes or stated != ir.Shape(sizes):
            if _feeds_a_layer(node):
                name = operator_name(_kind(node))
                warn(
                    f"the output sizes of {name} are taken from trial runs\n"
                    f'  if they depend on the data, or to be sure, give it a plugin with  @shapes("{name}")'
                )
            else:
                sizes = [None] * len(sizes)
        value.dtype, value.shape = ir.DataType.from_numpy(one.dtype), ir.Shape(sizes)


def _compare(before: Graph, after: Graph, decomposition: Definition, node: str) -> None:
    try:
        check_import(before, after, LEAST_AGREEMENT_DB, 1)
    except CompilerError as error:
        raise decomposition.fault(node, "does not compute what its kernel does", "mend one of them") from error


def _computing(model: ir.Model, names: Sequence[str]) -> Graph | None:
    """The part of the model that computes these tensors, unless they are in a subgraph or it cannot be run."""
    whole = freeze(model)
    if not whole.tensors.keys() >= set(names):
        return None
    part = whole.exposing([whole.tensors[name] for name in names])
    return None if unknown_operators(part) else part


def _feeds_a_layer(node: ir.Node) -> bool:
    after = {node}
    for each in node.graph or ():
        if not after.isdisjoint(each.predecessors()):
            after.add(each)
    return any(each.op_type in _LAYERS for each in after)


def _is_static(value: ir.Value | None) -> bool:
    return value is None or (value.shape is not None and value.shape.is_static())


def _kind(node: ir.Node) -> onnx.NodeProto:
    return onnx.NodeProto(op_type=node.op_type, domain=node.domain)
