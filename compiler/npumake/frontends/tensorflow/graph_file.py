"""Frozen graphs. They declare no interface, so it is found: the placeholders, and the tensors that nothing reads."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from npumake.errors import ConfigError, NpumakeError, listing, suggestion, warn
from npumake.files import read_bytes
from npumake.frontends.source.backends import SAVED_MODEL
from npumake.frontends.source.source import Source
from npumake.frontends.tensorflow.frozen import Frozen
from npumake.numerics import Array

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NO_RESULTS = (*_PLACEHOLDERS, "PlaceholderWithDefault", "Const")
_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")


def load_graph_file(source: Source) -> Frozen:
    """Load a GraphDef. A tensor has its node's name, unless the user's settings spell it with its `:0`."""
    graph_def = _parse(source)
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(graph_def, name="")
    operations = {operation.name: operation for operation in graph.get_operations()}
    spell_port = any(name.endswith(":0") for name in (*source.inputs, *source.outputs))

    def name_of(tensor: Any) -> str:
        user_names = {*source.inputs, *source.outputs} & {tensor.name, tensor.name.removesuffix(":0")}
        return str(min(user_names) if user_names else tensor.name if spell_port else tensor.name.removesuffix(":0"))

    results = _named(source, operations) if source.outputs else _unread(graph)
    if not results:
        raise NpumakeError(f"{source}: computes nothing\n  export the graph again")
    graph_def = tf.compat.v1.graph_util.extract_sub_graph(graph_def, [tensor.op.name for tensor in results])
    needed = sorted((operations[node.name] for node in graph_def.node), key=lambda operation: operation.name)
    if variables := [operation.name for operation in needed if operation.type in _VARIABLES]:
        raise NpumakeError(
            f"{source}: is not frozen: it lacks the values of {listing(variables)}\n  freeze it, or save a SavedModel"
        )
    fed = [op.outputs[0] for op in needed if op.type in _PLACEHOLDERS or _is_set(op, source)]
    inputs, outputs = ({name_of(tensor): tensor.name for tensor in tensors} for tensors in (fed, results))
    if len(outputs) > 1 and not source.outputs:
        warn(f"{source.label}: names no outputs, so those that nothing reads are taken: {listing(outputs)}")

    def run(feeds: Mapping[str, Array]) -> Mapping[str, Array]:
        with tf.compat.v1.Session(graph=graph) as session:
            return dict(session.run(outputs, {inputs[name]: array for name, array in feeds.items()}))

    return Frozen(graph_def, inputs, outputs, run)


def _parse(source: Source) -> Any:
    try:
        graph_def = tf.compat.v1.GraphDef.FromString(read_bytes(source.path))
    except DecodeError:
        graph_def = None
    if not (graph_def and graph_def.node and all(node.op for node in graph_def.node)):
        raise NpumakeError(
            f"{source}: is not a frozen TensorFlow graph, or is truncated\n"
            f"  export or copy it again; for a SavedModel, name the folder that holds its {SAVED_MODEL}"
        )
    for node in graph_def.node:
        node.ClearField("device")
        if node.op == "Placeholder" and graph_def.versions.producer < 22 and not node.attr["shape"].shape.dim:
            del node.attr["shape"]  # Until then, no shape was written as a scalar's.
    return graph_def


def _is_set(operation: Any, source: Source) -> bool:
    """Whether the user's settings mention a placeholder. One with a default is an input only then."""
    spellings = {operation.name, f"{operation.name}:0"}
    return operation.type == "PlaceholderWithDefault" and not spellings.isdisjoint(source.inputs)


def _named(source: Source, operations: Mapping[str, Any]) -> list[Any]:
    tensors = {tensor.name: tensor for operation in operations.values() for tensor in operation.outputs}
    tensors |= {name: operation.outputs[0] for name, operation in operations.items() if operation.outputs}
    if missing := [name for name in source.outputs if name not in tensors]:
        raise ConfigError("\n".join(f'{source}: has no tensor "{n}"\n  {suggestion(n, operations)}' for n in missing))
    return [tensors[name] for name in source.outputs]


def _unread(graph: Any) -> list[Any]:
    """Find the results that no node reads, less leftover constants and the machinery for saving."""
    live: set[Any] = set()
    for operation in graph.get_operations():  # An import leaves them in the order of their dependence.
        if operation.type in _PLACEHOLDERS or any(tensor.op in live for tensor in operation.inputs):
            live.add(operation)
    awaited = {each for operation in graph.get_operations() for each in operation.control_inputs}
    ends = [op for op in live - awaited if op.type not in _NO_RESULTS and not any(t.consumers() for t in op.outputs)]
    found = [tensor for op in sorted(ends, key=lambda op: op.name) for tensor in op.outputs]
    return [t for t in found if t.dtype != tf.string and not (t.op.type.startswith("FusedBatchNorm") and t.value_index)]
