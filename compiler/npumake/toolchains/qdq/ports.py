"""Describes an ONNX model's inputs and outputs for model.json."""

from collections.abc import Callable, Iterable

from npumake.graph.model import Graph, Node, Tensor
from npumake.toolchains.device import DevicePort

_CHANNELS_FIRST = ("AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


def ports_of(graph: Graph) -> tuple[list[DevicePort], list[DevicePort]]:
    """The inputs and the outputs. A map's layout is that which the nearest convolution or pool shows, if any does."""

    def after(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        return [(node, node.output) for node in graph.consumers[tensor]]

    def before(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        node = graph.producer.get(tensor)
        return [(node, operand) for operand in node.operands] if node else []

    return (
        [_port(tensor, _layout(tensor, after, [0, 3, 1, 2])) for tensor in graph.inputs],
        [_port(tensor, _layout(tensor, before, [0, 2, 3, 1])) for tensor in graph.outputs],
    )


def _port(tensor: Tensor, layout: str | None) -> DevicePort:
    dtype, shape = tensor.dtype and tensor.dtype.name, None if tensor.dims is None else list(tensor.dims)
    return DevicePort(tensor.name, dtype, shape, layout)


def _layout(
    port: Tensor, neighbours: Callable[[Tensor], Iterable[tuple[Node, Tensor]]], from_nhwc: list[int]
) -> str | None:
    waiting, seen = [(port, "NCHW")], {port}
    for tensor, layout in waiting:
        for node, other in neighbours(tensor) if len(port.shape) == 4 and len(tensor.shape) in (0, 4) else ():
            if node.op in _CHANNELS_FIRST:
                return layout
            turns = node.op == "Transpose" and layout == "NCHW" and node.attributes.get("perm") == from_nhwc
            if other not in seen and (turns or node.op not in ("Reshape", "Transpose")):
                seen.add(other)
                waiting.append((other, "NHWC" if turns else layout))
    return None
