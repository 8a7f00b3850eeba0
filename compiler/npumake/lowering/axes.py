"""Which axis of each tensor is its channel. Calibration and lowering must agree, so this knows no target."""

from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.constraints import CONVERSIONS
from npumake.lowering.registry import operators


def channel_axes(graph: Graph) -> dict[Tensor, int]:
    axes = {tensor: axis_as_read(graph, tensor) for tensor in graph.inputs}
    for node in graph.nodes:
        axis = _as_written(node, axes)
        for tensor in node.outputs:
            axes[tensor] = axis_as_read(graph, tensor) if axis is None else axis % max(len(tensor.shape), 1)
    return axes


def _as_written(node: Node, axes: dict[Tensor, int]) -> int | None:
    operator = operators().get(node.op)
    alike = node.op in CONVERSIONS or all(tensor.dtype == node.output.dtype for tensor in node.operands)
    known = node.operands and alike and all(tensor.size for tensor in node.operands)
    return operator.channel_axis(node, axes) if operator and known and node.output.size else None


def axis_as_read(graph: Graph, tensor: Tensor) -> int:
    """The axis that a tensor's readers take for the channel, for one that comes from outside the NPU."""
    rank = len(tensor.shape)
    for node in graph.consumers[tensor]:
        operator = operators().get(node.op)
        if node.op in CONVERSIONS and node.inputs[0] is tensor and node.output.shape == tensor.shape:
            return axis_as_read(graph, node.output)
        if rank and operator and operator.reads_axis is not None and node.inputs[0] is tensor:
            return operator.reads_axis % rank
        if node.op == "Transpose" and rank == 4:
            return int(node.attributes.get("perm", (3, 2))[1])
    return 1 if rank >= 4 else max(rank - 1, 0)
