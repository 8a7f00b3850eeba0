"""Between read-only graphs and the mutable onnx-ir models that passes rewrite. Weights are never copied."""

from copy import deepcopy

import onnx_ir as ir

from npumake.graph.model import Graph
from npumake.graph.storage import BESIDE, is_weight
from npumake.numerics import Array


def thaw(graph: Graph) -> ir.Model:
    model = ir.from_proto(deepcopy(graph.proto))  # Renaming a constant would otherwise rename the original too.
    for name, value in graph.weights.items():
        model.graph.initializers[name].const_value = ir.Tensor(value, name=name)
    return model


def freeze(model: ir.Model) -> Graph:
    held = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None and is_weight(tensor.dtype.numpy(), tensor.size)
    }
    for value, tensor in held.items():
        value.const_value = ir.ExternalTensor(
            BESIDE, None, None, tensor.dtype, shape=ir.Shape(tensor.shape.numpy()), name=str(value.name)
        )
    proto = ir.to_proto(model)
    for value, tensor in held.items():
        value.const_value = tensor
    return Graph(proto, {str(value.name): tensor.numpy() for value, tensor in held.items()})


def constant_of(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def new_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    """Registers an initializer, under `name` or a longer one where that is taken."""
    while name in graph.initializers:
        name += "_"
    tensor = ir.tensor(array, name=name)
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)
    graph.register_initializer(value)
    return value
