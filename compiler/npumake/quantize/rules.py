"""What a toolchain allows the quantizer, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    channel_scales: bool = True
    """Whether an activation may have a scale for each channel. If not, joined tensors also share theirs."""
    zero_points: bool = True
    """Whether an activation's range may lie unevenly about 0."""
    weight_channel_scales: bool = True
    """Whether weights have a scale for each output channel, or one for the node."""
    wide_activations: bool = True
    """Whether there are kernels for 16-bit activations. If not, the tensors that need as much stay in float."""


_SYMMETRIC = {"channel_scales": False, "zero_points": False, "wide_activations": False}
PROFILES = {
    "npumake": Rules(),
    "symmetric": Rules(**_SYMMETRIC),
    "symmetric_per_tensor": Rules(**_SYMMETRIC, weight_channel_scales=False),
}
"""The rule sets that `quantization.profile` names."""
