"""The choices that runtimes differ on, among the ways to write one quantized graph as QDQ ONNX."""

from dataclasses import dataclass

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
    """Whether a Relu or a Clip is left out where rounding to its grid already clips as much."""
    largest_signed_pair: int | None = None
    """Weights are stored as uint8 where two neighbours add up to more than this, since int8 kernels would saturate."""
    least_opset: int = PER_AXIS_OPSET
    highest_opset: int | None = None
    """The model is brought down to this, if all of its operators can be."""
