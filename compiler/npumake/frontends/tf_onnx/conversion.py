"""Runs tf2onnx, and tidies what it gives.

Its own optimizers are left out. They take minutes on a large model, their result depends on the hash seed, and they
push QuantizeLinear through other operators.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from tf2onnx import tfonnx

from npumake.errors import NpumakeError
from npumake.frontends.source.source import Source
from npumake.frontends.tf_onnx.handlers import mark_batch_statistics
from npumake.frontends.tf_onnx.naming import settle_names
from npumake.graph.model import Graph
from npumake.graph.passes.canonical import MAX_ROUNDS
from npumake.graph.passes.constants import fold_constants
from npumake.graph.passes.convert import freeze, thaw
from npumake.graph.passes.layout import move_channels
from npumake.graph.passes.shapes import infer_shapes
from npumake.graph.storage import split_weights

OPSET = 17


def to_onnx(
    source: Source,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    kept: Collection[str] = (),
    **model_arguments: Any,
) -> Graph:
    """Convert a model with tf2onnx.

    `inputs` and `outputs` give the tensor for each name of the interface. `model_arguments` tells tf2onnx the model.
    """
    tensors = {"input_names": [*inputs.values()], "output_names": [*dict.fromkeys(outputs.values())]}
    converted = tfonnx.process_tf_graph(
        opset=OPSET, custom_rewriter=[mark_batch_statistics], **tensors, **model_arguments
    )
    model = thaw(split_weights(converted.make_model(""), source.path))
    _require_onnx(model, source)
    _name_interface(model.graph, inputs, outputs)
    _mend(model)
    _fold(model)
    move_channels(model)
    _fold(model)
    settle_names(model, kept)
    return freeze(model)


def _require_onnx(model: ir.Model, source: Source) -> None:
    """Refuse the operators that tf2onnx does not know, and so has passed on unchanged."""
    unknown = [node for node in model.graph.all_nodes() if not onnx.defs.has(node.op_type, OPSET, node.domain)]
    if lines := sorted(
        f'{source}: node "{n.name}": tf2onnx cannot convert {n.op_type.removeprefix("TFL_")}' for n in unknown
    ):
        cut = ", or name the tensors before them in  outputs" if source.path.suffix == ".pb" else ""
        raise NpumakeError("\n".join(lines) + f"\n  export the model without these operators{cut}")


def _name_interface(graph: ir.Graph, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Name the inputs and outputs. Each output gets a node of its own, as two names may stand for one tensor."""
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    for node in graph:
        for value in node.outputs:
            if value.name in outputs or value.name in inputs:
                value.name = f"{value.name}.result"
    for name, tensor in inputs.items():
        values[tensor].name = name
    graph.outputs.clear()
    for name, tensor in outputs.items():
        result = values[tensor]
        if result.name != name:
            result = ir.Value(name=name, type=result.type)
            graph.append(ir.node("Identity", [values[tensor]], outputs=[result], name=f"{name}/Identity"))
        graph.outputs.append(result)


def _mend(model: ir.Model) -> None:
    """Correct the attributes that tf2onnx writes, and onnxruntime refuses or warns of."""
    for node in model.graph.all_nodes():
        if node.attributes.get_string("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
            # The same pixel: floor(x + 0.5) rounds halves up.
            node.attributes.add(ir.AttrString("coordinate_transformation_mode", "half_pixel"))
            node.attributes.add(ir.AttrString("nearest_mode", "round_prefer_ceil"))
        if node.op_type == "ConvTranspose" and min(pads := node.attributes.get_ints("pads") or [0]) < 0:
            # The stride is longer than the kernel, and TensorFlow leaves the gap at the end.
            totals = np.reshape(pads, (2, -1)).sum(0)
            node.attributes.add(ir.AttrInt64s("output_padding", np.maximum(-totals, 0).tolist()))
            node.attributes.add(ir.AttrInt64s("pads", np.maximum(pads, 0).tolist()))


def _fold(model: ir.Model) -> None:
    for _ in range(MAX_ROUNDS):
        common.IdentityEliminationPass()(model)
        infer_shapes(model)
        if not fold_constants(model):
            break
