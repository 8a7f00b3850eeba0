"""Converts real tensors to the integers that the NPU body takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from npumake import numerics
from npumake.errors import NpumakeError, listing
from npumake.isa.binary import Port
from npumake.numerics import Array


def quantized_inputs(ports: Sequence[Port], tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Infinities saturate, as any value out of range does. NaN has no integer, so it is an error."""
    if undefined := [f'"{port.name}"' for port in ports if np.isnan(np.min(tensors[port.name]))]:
        raise NpumakeError(
            f"NaN reaches the NPU in {listing(undefined)}, and its integers cannot hold NaN\n"
            "  check the inputs; a CPU head makes NaN from 0/0, or from the root or logarithm of a negative number"
        )
    return {p.name: numerics.quantize(tensors[p.name], p.scale, p.zero_point, p.region.bits) for p in ports}
