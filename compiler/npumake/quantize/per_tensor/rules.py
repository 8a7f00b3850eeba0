"""What a real chip allows the per-tensor quantizer, and what its operators roughly cost, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from npumake.quantize.per_tensor.graph import Grid


class Wide(Enum):
    """What a layer gets where 8 bits are too few."""

    SYMMETRIC_16 = auto()
    ASYMMETRIC_16 = auto()
    FLOAT = auto()


@dataclass(frozen=True)
class Speeds:
    """A rough model of time, in any unit, for weighing one layer's width against another's."""

    macs: float = 256
    """Multiply-accumulates in one unit of time, at 8 bits."""
    depthwise_macs: float = 32
    elements: float = 8
    """Values that any operator reads and writes in one unit of time."""
    wide_slowdown: float = 2
    """How many times as long a wide layer takes."""


@dataclass(frozen=True)
class PerTensorRules:
    zero_points: bool = True
    """Whether an 8-bit activation's range may lie unevenly about 0."""
    weight_channel_scales: bool = True
    least_weight_bits: int = 8
    """Narrower weights are still stored as int8."""
    wide: Wide = Wide.FLOAT
    wide_headroom: float = 2
    """How far a 16-bit range goes, as a multiple of the furthest that 8 bits would."""
    same_grid: frozenset[str] = frozenset()
    """The operators, beside those that move or pick values, whose operands and result must have one grid."""
    fixed_grids: Mapping[tuple[str, int], Grid] = field(default_factory=dict)
    """By operator and width: the only grid that its kernel writes."""
    narrow_only: frozenset[str] = frozenset()
    """The operators that have no wide kernel."""
    wide_only: frozenset[str] = frozenset()
    """The operators that have no 8-bit kernel."""
    one_weight_scale: frozenset[str] = frozenset()
    """The weighted operators whose kernels take no scale for each output channel."""
    largest_weight_pair: int | None = None
    """The largest sum of two neighbouring integer weights, where a kernel adds their products in 16 bits."""
    speeds: Speeds = Speeds()


_SYMMETRIC = PerTensorRules(
    zero_points=False,
    least_weight_bits=4,
    largest_weight_pair=128,
    wide_only=frozenset({"LayerNormalization", "RMSNormalization", "Softmax"}),
)
PROFILES = {"symmetric": _SYMMETRIC, "symmetric_per_tensor": replace(_SYMMETRIC, weight_channel_scales=False)}
"""The rule sets that `quantization.profile` names, for runtimes that take only plain int8."""
