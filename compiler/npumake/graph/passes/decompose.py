"""Replaces a node by the standard operators that a plugin's decomposition builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npumake.errors import suggestion
from npumake.graph.custom import plain_attributes
from npumake.graph.passes.convert import constant_of
from npumake.graph.passes.shapes import infer_outputs
from npumake.plugins import Tensor
from npumake.plugins.loading import Definition


@dataclass(frozen=True, eq=False)
class TracedValue(Tensor):
    """A value of the graph, as a plugin sees it."""

    source: ir.Value = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, value: ir.Value) -> "TracedValue":
        if (array := constant_of(value)) is not None:
            return cls(array.dtype, array.shape, np.broadcast_to(array, array.shape), source=value)  # Read-only.
        dims = None if value.shape is None else tuple(d if isinstance(d, int) else None for d in value.shape.dims)
        return cls(value.dtype.numpy() if value.dtype else None, dims, source=value)


def operands(node: ir.Node) -> list[TracedValue | None]:
    return [None if value is None else TracedValue.of(value) for value in node.inputs]


def decompose(node: ir.Node, decomposition: Definition, opset: int) -> None:
    graph, name = node.graph, str(node.name)
    assert graph is not None
    builder, attributes = OperatorBuilder(name, opset), plain_attributes(ir.to_proto(node))
    results = decomposition.results(name, [builder, *operands(node)], attributes, len(node.outputs))
    if not all(isinstance(each, TracedValue) for each in results):
        raise decomposition.fault(name, "gave something other than tensors", "return what op.Mul and the like give")
    outputs: list[ir.Value] = []
    for result in results:  # Each takes the name of an output, so it must be new and serve only once.
        is_new = result.source.producer() in builder.nodes and result.source not in outputs
        outputs.append((result if is_new else builder.Identity(result)).source)
    for old, new in zip(node.outputs, outputs, strict=True):
        if old.dtype and new.dtype and old.dtype != new.dtype:
            what = f'gave {new.dtype.numpy()} for "{old.name}", which is {old.dtype.numpy()}'
            raise decomposition.fault(name, what, "end it with op.Cast")
        new.name, new.type = old.name or new.name, new.type or old.type
    graph.insert_after(node, builder.nodes)
    ir.convenience.replace_all_uses_with(node.outputs, outputs, replace_graph_outputs=True)
    graph.remove(node, safe=True)


class OperatorBuilder:
    """The `op` of a decomposition. `op.Name(...)` adds a node and checks it, so a mistake is reported at its line."""

    def __init__(self, name: str, opset: int) -> None:
        self.opset, self._name = opset, name
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not onnx.defs.has(op_type, self.opset):
            others = {each.name for each in onnx.defs.get_all_schemas() if onnx.defs.has(each.name, self.opset)}
            raise AttributeError(
                f"the model's opset {self.opset} has no {op_type}; {suggestion(op_type, sorted(others))}"
            )
        return partial(self._apply, onnx.defs.get_schema(op_type, self.opset))

    def _apply(self, schema: onnx.defs.OpSchema, /, *positional: Any, outputs: int = 0, **named: Any) -> Any:
        """Add a node. A keyword is an attribute or an input, as the opset has it, so a decomposition serves many."""
        inputs = [*positional, *(named.pop(formal.name, None) for formal in schema.inputs[len(positional) :])]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = [_attribute(schema, name, value) for name, value in named.items() if value is not None]
        node = self._add(schema.name, self._values(schema, inputs), attributes, outputs or schema.min_output)
        infer_outputs(node, self.opset)
        results = tuple(map(TracedValue.of, node.outputs))
        return results[0] if len(results) == 1 else results

    def _values(self, schema: onnx.defs.OpSchema, inputs: Sequence[Any]) -> list[ir.Value | None]:
        """Turn numbers and arrays among the inputs into constants, of the type of the tensor that they must match."""
        kinds = [schema.inputs[min(index, len(schema.inputs) - 1)].type_str for index in range(len(inputs))]
        dtypes = {kind: each.dtype for kind, each in zip(kinds, inputs, strict=True) if isinstance(each, TracedValue)}
        dtypes["tensor(float)"] = np.float32
        return [
            None
            if each is None
            else each.source
            if isinstance(each, TracedValue)
            else self._constant(each, dtypes.get(kind))
            for kind, each in zip(kinds, inputs, strict=True)
        ]

    def _constant(self, numbers: Any, dtype: Any) -> ir.Value:
        array = np.asarray(numbers)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"an input is a tensor, a number or an array, not {numbers!r:.60}")
        array = array.astype(dtype or (np.float32 if array.dtype == np.float64 else array.dtype), casting="same_kind")
        value = self._add("Constant", [], [ir.AttrTensor("value", ir.tensor(array))], 1).outputs[0]
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        return value

    def _add(self, op_type: str, inputs: Sequence[ir.Value | None], attributes: list[ir.Attr], count: int) -> ir.Node:
        name = f"{self._name}/{op_type}_{len(self.nodes)}"
        outputs = [ir.Value(name=f"{name}:{index}") for index in range(count)]
        self.nodes.append(ir.Node("", op_type, inputs, attributes, outputs=outputs, name=name))
        return self.nodes[-1]


def _attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> ir.Attr:
    if name not in schema.attributes:
        keywords = [*schema.attributes, *(formal.name for formal in schema.inputs)]
        raise TypeError(f'{schema.name} takes no "{name}" here; {suggestion(name, keywords)}')
    kind = ir.AttributeType(int(schema.attributes[name].type))  # type: ignore[call-overload]
    if kind == ir.AttributeType.TENSOR:
        return ir.AttrTensor(name, ir.tensor(np.asarray(value)))
    if name == "to" and not isinstance(value, int):
        value = ir.DataType.from_numpy(np.dtype(value))
    return ir.Attr(name, kind, np.asarray(value).tolist())
