"""Records in a package what the export will need: the body's graph, and its scales under the graph's names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node
from npumake.isa.table import Region
from npumake.numerics import Array, integer_type
from npumake.package.annotation import Affine, Annotation, Block, Weights
from npumake.package.segment import Segment
from npumake.qir.layers import Kind, Layer, Value
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized
from npumake.quantize.slots import mask_slots


def annotate(mblt: Mblt, quantized: Quantized, regions: Mapping[Layer, Region], only_8_bits: bool) -> Annotation:
    """`regions` has the place in DRAM of each layer's learnt weights."""
    network, body, masks = quantized.network, mblt.body, mask_slots(quantized.network)
    layers: dict[str, list[Layer]] = defaultdict(list)
    for layer in regions:
        layers[layer.node].append(layer)
    weights = {n.output.name: _weights(n, layers[n.name], quantized, regions) for n in body.nodes if n.name in layers}
    written = {origin.tensor for origin in network.origins if not (origin.function or origin.encoding)}
    written.update(quantized.statistics.pixels if quantized.statistics.samples else ())
    stored = {
        name: value for name, value in network.tensors.items() if name in written and not masks[value.slots].any()
    }
    tensors = {name: affine for name, value in stored.items() if (affine := _stored(value, quantized.plan))}
    graph = _without(mblt.graph.extract(body.nodes, body.inputs, body.outputs), weights)
    # What an already quantized source rounds is in its graph, and what it leaves in float stays so.
    return Annotation(Segment.of(graph), tensors, weights, only_8_bits or not quantized.statistics.samples)


def _affine(slots: Array, shape: Sequence[int], axis: int, bits: int, plan: Plan) -> Affine:
    scale, zero_point = plan.scale[slots].astype(np.float32), plan.zero_point[slots].astype(integer_type(bits))
    count = 1 if (scale == scale[0]).all() and (zero_point == zero_point[0]).all() else len(slots)
    return Affine(bits, list(shape), axis, scale[:count], zero_point[:count])


def _stored(value: Value, plan: Plan) -> Affine | None:
    """None where scales change along several axes, which ONNX cannot say."""
    axes = [axis for axis, size in enumerate(value.slots.shape) if size > 1] or [0]
    return (
        _affine(value.slots.reshape(-1), value.shape, axes[0], plan.bits[value.view.buffer], plan)
        if len(axes) == 1
        else None
    )


def _weights(node: Node, layers: Sequence[Layer], quantized: Quantized, regions: Mapping[Layer, Region]) -> Weights:
    plan, first = quantized.plan, layers[0].kernel
    assert first.filters is not None
    shape, groups = first.filters.whole.shape, node.attributes.get("group", 1)
    scale, drift = np.zeros((2, shape[0]), np.float32)
    slots, blocks = np.zeros((groups, shape[3]), np.int32), []
    for layer in layers:
        kernel, rounded = layer.kernel, quantized.weights[layer]
        assert kernel.filters is not None
        outputs, taps, depthwise = kernel.filters.outputs, kernel.filters.taps, kernel.kind == Kind.DEPTHWISE
        start, stop, step = outputs.indices(shape[0])
        slots[slice(None) if depthwise else start * groups // shape[0]] = kernel.x.slots[0].reshape(-1, shape[3])
        scale[outputs], drift[outputs] = rounded.scale, rounded.drift
        bits = plan.precision.weight_bits[layer]
        blocks.append(Block(regions[layer], bits, depthwise, [start, stop, step], taps and [*taps]))
    index = int(node.inputs[1].is_constant)
    flipped = bool(node.attributes.get("transA" if index else "transB"))
    axis = 1 if node.op.startswith("Conv") else len(node.inputs[1 - index].shape) - 1 - (bool(index) == flipped)
    source = _affine(slots.reshape(-1), node.inputs[1 - index].shape, axis, plan.bits[first.x.view.buffer], plan)
    return Weights(index, list(shape), blocks, source, scale, drift)


def _without(graph: Graph, weights: Mapping[str, Weights]) -> Graph:
    proto = graph.proto
    for node in proto.graph.node:
        if record := weights.get(node.output[0]):
            given, name = graph.tensors[node.input[record.input]], f"{node.output[0]}.weights"
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given.shape))
            node.input[record.input] = name
    used = {name for node in proto.graph.node for name in node.input}
    kept = [each for each in proto.graph.initializer if each.name in used]
    del proto.graph.initializer[:], proto.graph.value_info[:]
    proto.graph.initializer.extend(kept)
    return Graph(proto, {name: value for name, value in graph.weights.items() if name in used})
