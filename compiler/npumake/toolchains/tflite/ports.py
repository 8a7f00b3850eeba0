"""The layouts in which a TFLite file takes and gives the model's tensors. Maps are NHWC there."""

from collections.abc import Sequence

from npumake.graph.model import Graph, Shape, Tensor
from npumake.lowering.registry import operators
from npumake.quantize.per_tensor.graph import Grid
from npumake.toolchains.device import DevicePort
from npumake.toolchains.rewrites.movement import order_of
from npumake.toolchains.tflite.layout import Laid, Order, channels_last

NCHW, NHWC = (0, 1, 2, 3), channels_last(4)


def file_shape(tensor: Tensor, permutation: Sequence[int] | None) -> Shape:
    """A scalar gets one axis, since Vela leaves a tensor without any to the CPU."""
    return tuple(tensor.shape[axis] for axis in permutation) if permutation else tensor.shape or (1,)


def input_port(graph: Graph, tensor: Tensor, grid: Grid) -> DevicePort:
    axis = _axis_as_read(graph, tensor) if len(tensor.shape) == 4 else None
    return _port(tensor, grid, axis, is_permuted=axis == 1)


def output_port(tensor: Tensor, value: Laid, channel_axis: int) -> DevicePort:
    if len(tensor.shape) != 4:
        return _port(tensor, value.stored.grid, None, is_permuted=False)
    is_permuted = value.lies_in(NHWC) if value.lies_in(NHWC) != value.lies_in(NCHW) else channel_axis == 1
    return _port(tensor, value.stored.grid, channel_axis, is_permuted=is_permuted)


def _port(tensor: Tensor, grid: Grid, channel_axis: int | None, *, is_permuted: bool) -> DevicePort:
    return DevicePort(
        name=tensor.name,
        dtype=f"int{grid.bits}",
        shape=list(file_shape(tensor, NHWC if is_permuted else None)),
        layout="NHWC" if is_permuted or channel_axis == 3 else "NCHW" if channel_axis == 1 else None,
        permutation=list(NHWC) if is_permuted else None,
        scale=grid.scale,
        zero_point=grid.zero_point,
    )


def _axis_as_read(graph: Graph, tensor: Tensor) -> int | None:
    """The axis of a map that the first layer to have a view on it takes for the channel."""
    axes: dict[Tensor, Order] = {tensor: NCHW}
    for node in graph.nodes:
        if (order := next((axes[each] for each in node.operands if each in axes), None)) is None:
            continue
        if (operator := operators().get(node.op)) and operator.reads_axis is not None:
            return order[operator.reads_axis]
        if node.op == "Transpose":
            order = tuple(order[axis] for axis in order_of(node))
        axes |= {output: order for output in node.outputs if len(output.shape) == 4}
    return None
