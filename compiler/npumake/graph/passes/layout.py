"""Takes the transposes out of a graph that was converted from a channels-last framework.

ONNX's convolutions and pools want the channel second, so converters put a transpose on either side of each. Most
of what lies between can work in both layouts. A tensor costs a transpose when the nodes that it joins disagree, so
one minimum cut finds the choice with the fewest.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npumake.graph.passes.channel_moves import (
    ChannelMove,
    channels_last,
    channels_second,
    is_weight,
    move_of,
    reordered,
    shape_of,
)
from npumake.graph.passes.convert import new_constant
from npumake.graph.passes.transposes import merge_transposes, order_of

MOVED = ".channels_first"
"""Ends the name of a tensor whose axes are no longer in the source's order."""

_SECOND, _LAST = 0, 1
"""The two ends of the cut. Every other vertex is a node that may move, or half of a tensor."""
_UNCUTTABLE = 1 << 20


def move_channels(model: ir.Model) -> None:
    """Move channels-last layers to channels first. Needs inferred shapes, and leaves weight transposes to fold."""
    merge_transposes(model)
    opset = model.opset_imports[""]
    moves = {node: move for node in model.graph if (move := move_of(node, opset)) and not is_weight(node.outputs[0])}
    for node in _best_moved(model.graph, moves):
        _apply(model.graph, node, moves[node])
    merge_transposes(model)


def _best_moved(graph: ir.Graph, moves: Mapping[ir.Node, ChannelMove]) -> list[ir.Node]:
    vertex = {node: number for number, node in enumerate(moves, 2)}
    arcs: dict[tuple[int, int], int] = {}
    count = 2 + len(moves)
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        if value.shape is not None and len(value.shape) > 2 and not is_weight(value):
            # The NPU takes real values, so an integer interface is transposed on its inner side.
            arcs[count, count + 1] = 2 if value.dtype == ir.DataType.FLOAT else 3
            for end in _ends(value, len(value.shape), moves, vertex):
                arcs[end, count] = arcs[count + 1, end] = _UNCUTTABLE
            count += 2
    staying = _least_sink_side(arcs, count) if moves else set()
    return [node for node, number in vertex.items() if number not in staying]


def _ends(
    value: ir.Value, rank: int, moves: Mapping[ir.Node, ChannelMove], vertex: Mapping[ir.Node, int]
) -> Iterable[int]:
    """Yield the vertices of a value's producer and readers. A converter's transpose stands for the layout beyond it."""
    maker = value.producer()
    if maker is not None and maker in moves:
        yield vertex[maker]
    else:
        yield _SECOND if rank > 3 and order_of(maker) == channels_last(rank) else _LAST
    for node, index in value.uses():
        if node in moves and index in moves[node].data:
            yield vertex[node]
        else:
            yield _SECOND if order_of(node) == channels_second(rank) else _LAST
    if value.is_graph_output():
        yield _LAST


def _least_sink_side(arcs: Mapping[tuple[int, int], int], count: int) -> set[int]:
    """Return the smallest sink side of a minimum cut.

    Of equal cuts, the one that moves most, so that no transpose parts a layer from its activation.
    """
    from scipy.sparse import csgraph, csr_array

    tails, heads = np.array(list(arcs), np.int32).T
    network = csr_array((np.array(list(arcs.values()), np.int32), (tails, heads)), shape=(count, count))
    residual = (network - csgraph.maximum_flow(network, _SECOND, _LAST).flow) > 0
    return set(csgraph.breadth_first_order(residual.T, _LAST, return_predecessors=False).tolist())


def _apply(graph: ir.Graph, node: ir.Node, move: ChannelMove) -> None:
    """Wrap `node` in transposes, which cancel against its neighbours'."""
    rank = len(shape_of(node.outputs[0]))
    for index in move.data:
        if (value := node.inputs[index]) is not None:
            node.replace_input_with(index, _channels_second(graph, node, index, value, rank))
    if move.op_type:
        node.op_type = move.op_type
        node.attributes.clear()
    for name, setting in move.attributes.items():
        node.attributes.add(ir.convenience.convert_attribute(name, setting))
    node.resize_inputs(max(len(node.inputs), max(move.arguments, default=0) + 1))
    for index, numbers in move.arguments.items():
        node.replace_input_with(index, new_constant(graph, f"{node.name}.{index}", np.array(numbers, np.int64)))
    for value in node.outputs:
        if len(shape := shape_of(value)) > 2:
            name, value.name = str(value.name), f"{value.name}{MOVED}"
            back = _node("Transpose", [None], name, value, shape, perm=channels_last(len(shape)))
            value.replace_all_uses_with(back.outputs[0], replace_graph_outputs=True)
            value.shape = ir.Shape(reordered(shape))
            back.replace_input_with(0, value)
            graph.insert_after(node, back)


def _channels_second(graph: ir.Graph, reader: ir.Node, index: int, value: ir.Value, rank: int) -> ir.Value:
    shape, name = shape_of(value), f"{reader.name}.input_{index}"
    if is_weight(value) and len(shape) < rank:
        shape = (1,) * (rank - len(shape)) + shape
        sizes = new_constant(graph, f"{name}.shape", np.array(shape, np.int64))
        graph.insert_before(reader, wide := _node("Reshape", [value, sizes], f"{name}.broadcast", value, shape))
        value = wide.outputs[0]
    if len(shape) > 2:
        moved = _node("Transpose", [value], name, value, reordered(shape), perm=channels_second(len(shape)))
        graph.insert_before(reader, moved)
        value = moved.outputs[0]
    return value


def _node(
    op: str, inputs: list[ir.Value | None], name: str, like: ir.Value, shape: Sequence[int], **attributes: Sequence[int]
) -> ir.Node:
    result = ir.Value(name=name, type=like.type, shape=ir.Shape(shape))
    return ir.node(op, inputs, attributes, outputs=[result], name=f"{name}/{op}")
