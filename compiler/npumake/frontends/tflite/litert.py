"""Runs a TFLite model in LiteRT, and keeps every tensor."""

from collections.abc import Iterable, Mapping

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npumake.frontends.tflite.flatbuffer import Flatbuffer
from npumake.numerics import Array

DETECTIONS = "TFLite_Detection_PostProcess"
"""The one custom operator that LiteRT comes with."""


class LiteRT:
    """Runs a snapshot of a TFLite model: later changes to `model` do not reach it."""

    def __init__(self, model: Flatbuffer) -> None:
        self._numbers = {model.name(number): number for number in range(len(model.tensors))}
        self._detections = [op.outputs for op in model.operators if model.kind(op) == DETECTIONS]
        self._interpreter = Interpreter(
            model_content=model.to_bytes(),
            # A delegate would keep the tensors between its operators to itself.
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
            num_threads=1,
        )
        self._interpreter.allocate_tensors()

    def run(self, feeds: Mapping[str, Array], wanted: Iterable[str]) -> dict[str, Array]:
        for name, array in feeds.items():
            self._interpreter.set_tensor(self._numbers[name], array)
        self._interpreter.reset_all_variables()
        self._interpreter.invoke()
        for *lists, count in self._detections:  # It leaves whatever was in memory after the last detection.
            for number in lists:
                self._interpreter.tensor(number)()[:, int(self._interpreter.get_tensor(count)[0]) :] = 0
        return {name: np.asarray(self._interpreter.get_tensor(self._numbers[name])) for name in wanted}
