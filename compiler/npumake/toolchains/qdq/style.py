"""The choices that runtimes differ on, among the ways to write one quantized graph as QDQ ONNX."""

from dataclasses import dataclass

from npumake.quantize.per_tensor.graph import Grid

PER_AXIS_OPSET = 13
WIDE_AND_NARROW_OPSET = 21
"""The first that has 16-bit and 4-bit integers."""


@dataclass(frozen=True)
class QdqStyle:
    unsigned: bool = False
    """Whether activations are stored as uint8 and uint16."""
    integer_biases: bool = True
    """Whether a bias is stored as int32, rather than left in float."""
    drops_implied_clips: bool = True
    """Whether a Relu or a Clip is left out where it keeps its input's grid, and that grid already clips as much."""
    rounds_before_clips: bool = False
    """Whether a pair stands between a layer and a Relu or a Clip that stays, for runtimes that do not fuse the two."""
    folds_gains: bool = False
    """Whether a product with one number that changes no integer is written as a DequantizeLinear with another scale."""
    largest_signed_pair: int | None = None
    """Weights are stored as uint8 where two neighbours add up to more than this, since int8 kernels would saturate."""
    shifts_weights: bool = False
    """Whether int8 weights are stored one step lower, with a zero point of -1. They stand for the same numbers."""
    least_opset: int = PER_AXIS_OPSET
    highest_opset: int | None = None
    """The model is brought down to this, if all of its operators can be."""


@dataclass(frozen=True)
class SignedGrid(Grid):
    """A grid whose integers are stored with a sign in every style."""
