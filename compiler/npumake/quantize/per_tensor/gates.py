"""Frees the channels of gated activations, such as x·sigmoid(x), to be scaled.

A factor passes the product, but not the gate. So the gate gets its own copy of x, from a depthwise convolution that
takes the factors out again. That is one more operator, and is only worth it where the channels differ much.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.network.layers import Function
from npumake.lowering.regions import TableRegion
from npumake.lowering.registry import operators
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Gains
from npumake.quantize.per_tensor.body import FloatBody
from npumake.quantize.per_tensor.editor import GraphEditor
from npumake.quantize.per_tensor.profile import TensorProfile
from npumake.quantize.per_tensor.saturation import FLAT_ENOUGH, flat_beyond
from npumake.quantize.slots import spread


@dataclass(frozen=True)
class GatedActivation:
    x: Tensor
    gate: tuple[Node, ...]
    """The chain of functions from x to the gate. It is empty where `product` is a HardSwish or a Swish."""
    product: Node


def gated_activations(body: FloatBody) -> list[GatedActivation]:
    graph, found = body.graph, []
    for node in graph.nodes:
        for x in dict.fromkeys(node.operands) if node.op in ("HardSwish", "Mul", "Swish") else ():
            gate = _chain(graph, x, node) if node.op == "Mul" else ()
            is_map = len(x.shape) == 4 and x in graph.producer and graph.producer[x].op in ("Conv", "ConvTranspose")
            if is_map and gate is not None and set(graph.consumers[x]) == {node, *gate[:1]} and x not in graph.outputs:
                found += [GatedActivation(x, gate, node)] if body.profiles[x.name].channels == x.shape[1] > 1 else []
    return found


def with_free_gates(body: FloatBody, chosen: Collection[GatedActivation]) -> FloatBody:
    editor, profiles = GraphEditor(body.graph, body.sources), dict(body.profiles)
    firsts = {(each.gate or (each.product,))[0]: each for each in chosen}
    for node in body.graph.nodes:
        if (gated := firsts.get(node)) is None:
            editor.keep(node)
        elif gated.gate:
            function = TableRegion(gated.x, gated.gate)
            copy = _copy(editor, gated, 1, 0)
            profiles[copy] = _as_argument(body, gated, function).within(flat_beyond(function, FLAT_ENOUGH / 2))
            editor.keep(node, {node.inputs.index(gated.x): copy})
        else:
            profiles |= _spelled_out(editor, body, gated)
    return replace(body, graph=editor.graph(), sources=editor.sources, profiles=profiles)


def _chain(graph: Graph, x: Tensor, product: Node) -> tuple[Node, ...] | None:
    """The functions that lead from x to the product's other operand, if nothing else reads what they give."""
    tensor, chain = next((each for each in product.operands if each is not x), None), list[Node]()
    while tensor and tensor is not x:
        node = graph.producer.get(tensor)
        is_function = node and operators()[node.op].pointwise and all(t.size == 1 for t in node.inputs if t.is_constant)
        if not (node and is_function and len(node.operands) == len(graph.consumers[tensor]) == 1):
            return None
        tensor, chain = node.operands[0], [node, *chain]
    return tuple(chain) or None


def _spelled_out(editor: GraphEditor, body: FloatBody, gated: GatedActivation) -> dict[str, TensorProfile]:
    """Write a HardSwish or a Swish as x times a gate, whose scaling the convolution does too."""
    node, x = gated.product, body.profiles[gated.x.name]
    gate, is_hard = editor.tensor(f"{node.name}.gate", gated.x.shape), node.op == "HardSwish"
    gain, bias = (1 / 6, 0.5) if is_hard else (node.attributes.get("alpha", 1.0), 0.0)

    def function(values: Array) -> Array:
        return np.asarray(np.clip(gain * values + bias, 0, 1) if is_hard else (1 + np.tanh(gain * values / 2)) / 2)

    copy = _copy(editor, gated, gain, bias)
    if is_hard:
        ends = [editor.constant(f"{node.name}.{end}", np.array(float(end))) for end in (0, 1)]
        editor.add("Clip", [copy, *ends], gate, node)
    else:
        editor.add("Sigmoid", [copy], gate, node)
    editor.add("Mul", [gated.x.name, gate], node.output.name, node)
    argument = _as_argument(body, gated, function)
    return {
        copy: argument.through(lambda v: gain * v + bias, argument.gain / gain**2).within(np.full(2, 6.5)),
        gate: x.through(function, body.profiles[node.output.name].gain * x.seen.power).bounded(np.array([0, 1])),
    }


def _copy(editor: GraphEditor, gated: GatedActivation, gain: float, bias: float) -> str:
    x, node, channels = gated.x, gated.product, gated.x.shape[1]
    weights = editor.constant(f"{node.name}.unscaling", np.full((channels, 1, 1, 1), float(gain)))
    inputs = [x.name, weights, editor.constant(f"{node.name}.offset", np.full(channels, float(bias)))]
    copy = editor.tensor(f"{x.name}.unscaled", x.shape)
    return editor.add("Conv", inputs, copy, node, group=channels, kernel_shape=[1, 1])


def _as_argument(body: FloatBody, gated: GatedActivation, gate: Function) -> TensorProfile:
    """The profile of x as the gate alone reads it: an error there counts by x times the gate's slope."""
    x = body.profiles[gated.x.name]
    points = spread(x.seen)
    slopes = (gate(points + 0.25) - gate(points - 0.25)) * 2
    gain = body.profiles[gated.product.output.name].gain * np.nan_to_num(np.square(points * slopes)).mean(0)
    return TensorProfile(x.seen, x.samples, Gains.of(gain))
