"""What the writer of one node may ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field

from npumake.graph.model import Node, Tensor
from npumake.quantize.per_tensor.graph import Grid, PerTensorGraph
from npumake.toolchains.tflite.layout import Laid
from npumake.toolchains.tflite.tensors import constant, fitted


@dataclass(frozen=True)
class Writing:
    body: PerTensorGraph
    written: dict[Tensor, Laid] = field(default_factory=dict)

    def grid(self, node: Node) -> Grid:
        """That of the node's result."""
        return self.body.grids[node.output.name]

    def operand(self, node: Node, index: int = 0) -> Laid:
        tensor = node.inputs[index]
        if not tensor.is_constant:
            return self.written[tensor]
        grid = self.body.grids.get(tensor.name)
        return Laid.of(constant(tensor.array, grid) if grid else fitted(tensor.array, self.grid(node).bits))


Write = Callable[[Writing, Node], Laid | list[Laid]]
"""Gives a node's results. Where one is not on its grid, the caller converts it."""
