"""Keeps Qualcomm's 16-bit kernel for Softplus and SiLU from the heights at which it overwrites other tensors.

The HTP stores a map in blocks of 8 rows. Given 9 to 12 rows, that kernel writes so many to each block, and the last of
them over whatever lies next in memory. Taller maps come out right, so these are padded, and the result is cut.
"""

from collections.abc import Callable

import onnx_ir as ir

from npumake.graph.model import Node, Tensor
from npumake.toolchains.qdq.respelling import Speller

OVERRUN_HEIGHTS = range(9, 13)


def padded_softplus(speller: Speller, node: Node) -> ir.Value | None:
    grid = speller.grid(node.output)
    return _at_safe_height(speller, node.inputs[0], lambda x: speller.node("Softplus", x, grid=grid))


def padded_silu(speller: Speller, node: Node) -> ir.Value | None:
    """Respell a Mul of a tensor by its own Sigmoid, which Qualcomm's compiler makes one operator."""
    for x, gate in (node.inputs, node.inputs[::-1]):
        if (sigmoid := speller.body.graph.producer.get(gate)) and sigmoid.op == "Sigmoid" and sigmoid.inputs[0] is x:
            break
    else:
        return None

    def silu(padded: ir.Value) -> ir.Value:
        factor = speller.node("Sigmoid", padded, grid=speller.grid(gate))
        return speller.node("Mul", padded, factor, grid=speller.grid(node.output))

    return _at_safe_height(speller, x, silu)


def _at_safe_height(speller: Speller, x: Tensor, function: Callable[[ir.Value], ir.Value]) -> ir.Value | None:
    """Apply `function` to `x` with every axis of such a length padded: the provider may make any of them the height."""
    pads = [OVERRUN_HEIGHTS.stop - size if size in OVERRUN_HEIGHTS else 0 for size in x.shape]
    if speller.bits != 16 or len(x.shape) < 3 or not any(pads):
        return None
    zeros = [0] * len(pads)
    result = function(speller.moved("Pad", x, speller.integers(*zeros, *pads)))
    return speller.moved("Slice", result, speller.integers(*zeros), speller.integers(*x.shape))
