"""A TensorFlow model with its variables made constants, whichever file it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf2onnx import tf_loader

from npumake.numerics import Array

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]


@dataclass(frozen=True)
class Frozen:
    graph_def: Any
    inputs: Mapping[str, str]
    """The graph's tensor for each of the source's names; `outputs` too."""
    outputs: Mapping[str, str]
    run: Run
    """The source as it was loaded, so that the freezing is checked too."""


def freeze_function(function: Any, inputs: Mapping[str, str], outputs: Mapping[str, str], run: Run) -> Frozen:
    """Freeze a concrete function's variables into constants. `inputs` and `outputs` name its tensors."""
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)
    return Frozen(tf_loader.fix_freezing_errors_part2(frozen.graph.as_graph_def()), inputs, outputs, run)


def as_tensors(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: tf.constant(array) for name, array in arrays.items()}
