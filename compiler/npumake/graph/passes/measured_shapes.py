"""Finds, by running the model, the shapes that ONNX cannot infer although the data cannot change them."""

import numpy as np
import onnx_ir as ir

from npumake.errors import NpumakeError
from npumake.graph.data_dependence import data_dependent_nodes
from npumake.graph.passes.convert import freeze
from npumake.graph.passes.shapes import MEASURED, static_shape
from npumake.graph.session import Session, made_up_input


def measure_shapes(model: ir.Model) -> bool:
    """Give shapes to the tensors that lack them, so that their readers can be placed. Return whether any got one."""
    values = {v.name: v for node in model.graph for v in node.outputs if v.uses() and static_shape(v) is None}
    if not values:
        return False
    graph = freeze(model)
    varying = data_dependent_nodes(graph)
    wanted = [t for node in graph.nodes if node not in varying for t in node.outputs if t.name in values]
    try:
        results = Session(graph.exposing(wanted), optimize=False).run(made_up_input(graph)) if wanted else {}
    except NpumakeError:
        return False  # Their readers stay on the CPU, where the partition report says why.
    arrays = {name: result for name, result in results.items() if isinstance(result, np.ndarray)}
    for name, array in arrays.items():
        values[name].meta[MEASURED] = array.shape
        values[name].dtype, values[name].shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    return bool(arrays)
