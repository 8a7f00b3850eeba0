"""Checks a quantized conversion against LiteRT, one operator at a time.

Integer kernels round in their own ways, and from end to end one step of difference grows until no tolerance could
tell it from a fault. So each operator is given LiteRT's inputs, and must come within a few steps of its output.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from npumake.errors import NpumakeError, listing
from npumake.frontends.converted import LEAST_AGREEMENT_DB
from npumake.graph.model import Graph, Tensor
from npumake.graph.passes.channel_moves import channels_second
from npumake.graph.passes.convert import freeze, thaw
from npumake.graph.passes.layout import MOVED
from npumake.graph.session import Session
from npumake.numerics import Array, sqnr_db

MOST_STEPS = 2
"""One for each rounding, where a kernel rounds on the way to its result."""
NEGLIGIBLE = 1e-3
"""Of one step of an operator's input."""


def check_layers(graph: Graph, values: Mapping[str, Array], label: str) -> None:
    """Check each imported layer against LiteRT. `values` has every tensor of one run there."""
    rounded = [node.output for node in graph.nodes if node.op == "QuantizeLinear"]
    cuts = [tensor for tensor in rounded if tensor.name.removesuffix(MOVED) in values]
    expected = {tensor.name: laid_out(tensor.name, values) for tensor in (*cuts, *graph.outputs)}
    feeds = {tensor.name: values[tensor.name] for tensor in graph.inputs}
    actual = Session(_cut(graph, cuts), optimize=False).run(
        feeds | {_feed_name(t.name): expected[t.name] for t in cuts}
    )
    steps = {tensor.name: MOST_STEPS + _slack(graph, tensor) for tensor in rounded}
    wrong = [
        f'"{name.removesuffix(MOVED)}" {how}'
        for name in expected
        if (how := _difference(expected[name], actual[name], steps.get(name, 0)))
    ]
    if wrong:
        raise NpumakeError(
            f"{label}: the import does not compute what LiteRT does: {listing(wrong)}\n  please report the model"
        )


def _slack(graph: Graph, rounded: Tensor) -> float:
    """Return the error to allow in a layer's result.

    A result that is always about 0, such as the mean of centred values, has steps as fine as float32's error.
    """
    reached, coarsest = [graph.producer[rounded]], 0.0
    for node in reached:
        if node.op == "DequantizeLinear":
            coarsest = max(coarsest, float(node.inputs[1].array.max()) if node.operands else 0.0)
        else:
            reached += [parent for parent in graph.parents(node) if parent not in reached]
    return NEGLIGIBLE * coarsest / float(graph.producer[rounded].inputs[1].array.min())


def _feed_name(name: str) -> str:
    return f"{name}.from_litert"


def laid_out(name: str, values: Mapping[str, Array]) -> Array:
    array = values[name.removesuffix(MOVED)]
    return np.ascontiguousarray(array.transpose(channels_second(array.ndim))) if name.endswith(MOVED) else array


def _cut(graph: Graph, cuts: list[Tensor]) -> Graph:
    """Cut the graph at these tensors: each becomes an output, and its readers get a new input."""
    model = thaw(graph)
    values = ir.convenience.create_value_mapping(model.graph)
    for value in (values[tensor.name] for tensor in cuts):
        model.graph.inputs.append(
            feed := ir.Value(name=_feed_name(str(value.name)), type=value.type, shape=value.shape)
        )
        for use in list(value.uses()):
            use.node.replace_input_with(use.idx, feed)
        if not value.is_graph_output():
            model.graph.outputs.append(value)
    return freeze(model)


def _difference(expected: Array, actual: Array, steps: float) -> str | None:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    want, got = expected.astype(np.float64), actual.astype(np.float64)
    if expected.dtype.kind == "f":
        db = sqnr_db(np.square(want).sum(), np.square(want - got).sum())
        return None if db >= LEAST_AGREEMENT_DB else f"agrees to only {db:.1f} dB"
    apart = int(np.abs(want - got).max(initial=0))
    return None if apart <= steps else f"is up to {apart} steps off"
