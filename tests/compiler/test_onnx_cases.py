"""ONNX's own test cases for the operators that we place: each passes on the NPU, or is refused with a reason."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from harness import Built, sqnr
from npumake import numerics
from npumake.errors import NpumakeError
from npumake.lowering.registry import operators

ALL_ACTIVATIONS = {"Add", "Concat", "MatMul", "Max", "Mean", "Min", "Mul", "Sub", "Sum"}
LEAST_DB = 25


def with_constant_weights(case):
    """The model, its remaining inputs, and the outputs that ONNX expects."""
    model, (inputs, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    arrays = [
        numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else np.asarray(each) for each in inputs
    ]
    given = dict(zip((each.name for each in model.graph.input), arrays, strict=True))
    kept = len(given) if model.graph.node[0].op_type in ALL_ACTIVATIONS else 1
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in list(given.items())[kept:])
    del model.graph.input[kept:]
    return model, given, outputs


def outcome(case, folder):
    if not all(each.type.HasField("tensor_type") for each in case.model.graph.input):
        return "other"
    model, given, expected = with_constant_weights(case)
    try:
        built = Built(
            model, folder, draw=lambda _, tensor: given[tensor.name], count=1, quantization={"range": "minmax"}
        )
    except NpumakeError as error:
        if re.search(
            r"(nothing in this model can run|the NPU would compute these nodes badly).*\n.*\(limit: ", str(error)
        ):
            return "cpu"
        return "other" if re.search("onnxruntime cannot|is not a|has opset|open size", str(error)) else str(error)
    built.assert_exact()
    sample, actual = built.samples[0], built.run(built.samples[0]).values()
    db = min(sqnr(*pair) for pair in zip(expected, actual, strict=True))
    if db <= LEAST_DB:  # Rounding the input may alone explain it, as with a softmax of 0 to 10,003.
        for port in built.binary.inputs:
            stored = numerics.quantize(sample[port.name], port.scale, port.zero_point, port.region.bits)
            sample[port.name] = numerics.dequantize(stored, port.scale, port.zero_point)
        db = built.worst_db([sample])
    return "npu" if db > LEAST_DB else f"{db:.1f} dB"


@pytest.mark.slow
def test_the_cases_and_their_counts_in_the_docs(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = [
            each
            for each in collect_testcases(None)
            if [n.op_type in operators() for n in each.model.graph.node] == [True]
        ]
    outcomes = {case.name: outcome(case, tmp_path / case.name) for case in cases}
    counts = Counter(outcomes.values())
    assert {name: each for name, each in outcomes.items() if each not in ("npu", "cpu", "other")} == {}
    page = (Path(__file__).parents[2] / "docs/reference/operators.md").read_text().partition("own test cases")[2]
    assert [counts[each] for each in ("npu", "cpu", "other")] == [int(n) for n in re.findall(r"\| (\d+) \|\n", page)]
