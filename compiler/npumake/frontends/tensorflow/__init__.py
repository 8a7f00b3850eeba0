"""The TensorFlow front end: SavedModel folders, frozen graphs, and Keras's files."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tf2onnx import tf_loader

from npumake.errors import ConfigError, NpumakeError, suggestion
from npumake.frontends.converted import LEAST_AGREEMENT_DB, Converted, Reference
from npumake.frontends.source.source import Source
from npumake.frontends.tensorflow.frozen import Frozen
from npumake.frontends.tensorflow.graph_file import load_graph_file
from npumake.frontends.tensorflow.keras_file import is_keras_file, load_keras_file
from npumake.frontends.tf_onnx.conversion import to_onnx
from npumake.frontends.tf_onnx.ports import SourcePort, static_shapes

LEAST_FAKE_QUANTIZED_DB = 25.0
"""A last bit that rounds the other way becomes a whole step, in every later layer."""
_AGAINST_INLINING = ("_XlaMustCompile", "_noinline")
"""Keras wraps a grouped convolution in a function with these."""


def convert(source: Source) -> Converted:
    frozen = _chosen_outputs(_load(source), source)
    nodes = {f"{node.name}:0": node for node in frozen.graph_def.node}
    placeholders = {name: nodes[tensor] for name, tensor in frozen.inputs.items()}
    ports = {name: _port(name, node, source) for name, node in placeholders.items()}
    for name, shape in static_shapes(ports, source.inputs, source.label).items():
        _make_static(placeholders[name], shape)
    with tf.Graph().as_default() as tf_graph:  # Else the model's functions meet their originals, and clash.
        tf.import_graph_def(_optimized(frozen), name="")
        graph = to_onnx(source, frozen.inputs, frozen.outputs, tf_graph=tf_graph)
    rounds = any(node.op == "QuantizeLinear" for node in graph.nodes)
    return Converted(
        graph, Reference("TensorFlow", frozen.run, LEAST_FAKE_QUANTIZED_DB if rounds else LEAST_AGREEMENT_DB)
    )


def _load(source: Source) -> Frozen:
    if source.path.is_dir():
        from npumake.frontends.tensorflow.saved_model import load_saved_model  # It loads Keras 2, which takes seconds.

        return load_saved_model(source)
    if source.signature is not None:
        raise ConfigError(f'{source}: "signature" is for a SavedModel\n  remove it')
    return load_keras_file(source) if is_keras_file(source.path) else load_graph_file(source)


def _chosen_outputs(frozen: Frozen, source: Source) -> Frozen:
    if missing := [name for name in source.outputs if name not in frozen.outputs]:
        raise ConfigError(
            "\n".join(f'{source}: has no output "{n}"\n  {suggestion(n, frozen.outputs)}' for n in missing)
        )
    outputs = {name: frozen.outputs[name] for name in source.outputs or frozen.outputs}
    return replace(
        frozen, outputs=outputs, run=lambda feeds: {n: a for n, a in frozen.run(feeds).items() if n in outputs}
    )


def _port(name: str, node: Any, source: Source) -> SourcePort:
    dtype = tf.as_dtype(node.attr["dtype"].type)
    shape = tf.TensorShape(node.attr["shape"].shape if "shape" in node.attr else None)
    if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise NpumakeError(f'{source}: input "{name}" is a {dtype.name}\n  export the model with arrays as its inputs')
    return SourcePort(np.dtype(dtype.as_numpy_dtype), None if shape.rank is None else shape.as_list())


def _make_static(node: Any, shape: list[int]) -> None:
    node.op = "Placeholder"
    node.ClearField("input")
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())


def _optimized(frozen: Frozen) -> Any:
    """Have Grappler inline functions and fold what the shapes settle, as tf2onnx's patterns expect."""
    for each in (*frozen.graph_def.node, *frozen.graph_def.library.function):
        for mark in _AGAINST_INLINING:
            each.attr.pop(mark, None)
    for node in frozen.graph_def.node:
        if node.op == "PlaceholderWithDefault":
            _use_default(node)
        if node.op == "Placeholder":
            node.attr.pop("_output_shapes", None)
    with tf.Graph().as_default():
        return tf_loader.tf_optimize([*frozen.inputs.values()], [*frozen.outputs.values()], frozen.graph_def)


def _use_default(node: Any) -> None:
    dtype = node.attr["dtype"].type
    node.op = "Identity"
    node.ClearField("attr")
    node.attr["T"].type = dtype
