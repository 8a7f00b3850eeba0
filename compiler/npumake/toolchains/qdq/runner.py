"""Runs the NPU segment of a deployed model: in onnxruntime, or in a vendor's process."""

from collections.abc import Callable, Mapping

import numpy as np

from npumake.errors import NpumakeError, listing
from npumake.graph.model import Graph
from npumake.numerics import Array


class CheckedRunner:
    """Refuses the inputs that a quantized segment cannot take, and gives the others to `run`."""

    def __init__(self, body: Graph, run: Callable[[Mapping[str, Array]], dict[str, Array]]) -> None:
        self._inputs, self._run = body.inputs, run

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        for port in self._inputs:
            if (shape := np.shape(inputs[port.name])) != port.shape:
                raise NpumakeError(
                    f'"{port.name}" has the shape {list(shape)}, but the NPU body takes {list(port.shape)}\n'
                    "  if a custom operator makes it, check that operator's shapes; else build the package again"
                )
        given = {port.name: np.asarray(inputs[port.name], port.dtype, order="C") for port in self._inputs}
        if undefined := [f'"{name}"' for name, array in given.items() if np.isnan(np.min(array))]:
            raise NpumakeError(
                f"NaN reaches the NPU in {listing(undefined)}, and its integers cannot hold NaN\n"
                "  check the inputs; a CPU head makes NaN from 0/0, or from the root or logarithm of a negative number"
            )
        return self._run(given)
