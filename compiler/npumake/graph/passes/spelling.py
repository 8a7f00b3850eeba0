"""Replaces operators by others that the NPU has."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npumake.graph.interface import UNSPELLED
from npumake.graph.passes.convert import constant_of, new_constant
from npumake.graph.passes.shapes import infer_outputs, static_shape
from npumake.numerics import Array

SOURCE_NAMES = "npumake.source_names"
"""The key, in a node's `meta`, of the names of the source's node that it is a part of."""
_FORMER_ATTRIBUTES = {"Clip": ("min", "max"), "Pad": ("pads",), "Slice": ("starts", "ends", "axes", "steps")}
"""The arguments that were attributes in early opsets, and are inputs since."""


class Unspellable(Exception):  # noqa: N818 (the node stays valid, so this is no error)
    """Raised by a recipe to leave its node for the CPU. The arguments are the reason in the partition report."""

    def __init__(self, rule: str, actual: str, limit: str, remedy: str) -> None:
        super().__init__(rule, actual, limit, remedy)


class Make:
    """Makes the nodes that replace one node, in the model's opset, and infers the shape of each."""

    def __init__(self, old: ir.Node, opset: int) -> None:
        self.old, self.opset = old, opset
        self.named_after = old
        """The source's node whose name the new ones get. A recipe that replaces several nodes may choose another."""
        self.nodes: list[ir.Node] = []

    def __call__(self, op: str, /, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node. Arrays and floats among its inputs become constants, and attributes that are None are dropped."""
        if not onnx.defs.has(op, self.opset):
            raise Unspellable("opset", str(self.opset), f"one that has {op}", "export the model with a later opset")
        name, schema = f"{self.named_after.name}.{op}_{len(self.nodes)}", onnx.defs.get_schema(op, self.opset)
        attributes = {key: each for key, each in attributes.items() if each is not None}
        for key in _FORMER_ATTRIBUTES.get(op, ("axes",)):
            if key in attributes and key not in schema.attributes:
                inputs = (*inputs, np.array(attributes.pop(key), np.float32 if op == "Clip" else np.int64))
        values = [self.constant(each) if isinstance(each, np.ndarray | float) else each for each in inputs]
        return self.add(ir.node(op, values, attributes, outputs=[ir.Value(name=name)], name=name)).outputs[0]

    def add(self, node: ir.Node) -> ir.Node:
        self.nodes.append(node)
        if not node.domain and all(each.type != ir.AttributeType.GRAPH for each in node.attributes.values()):
            infer_outputs(node, self.opset)
        return node

    def constant(self, numbers: Array | float) -> ir.Value:
        """Register a constant. Real numbers become float32."""
        assert self.old.graph is not None
        array = np.asarray(numbers)
        array = array.astype(np.float32 if array.dtype.kind == "f" else array.dtype, order="C", copy=False)
        return new_constant(self.old.graph, f"{self.old.name}.constant_{len(self.nodes)}", array)

    def reshape(self, x: ir.Value | None, *sizes: int) -> ir.Value:
        return x if x and static_shape(x) == sizes else self("Reshape", x, np.array(sizes, np.int64))

    def transpose(self, x: ir.Value, *order: int) -> ir.Value:
        return x if list(order) == sorted(order) else self("Transpose", x, perm=order)

    def concat(self, parts: Sequence[ir.Value | Array], axis: int) -> ir.Value:
        return parts[0] if len(parts) == 1 and isinstance(parts[0], ir.Value) else self("Concat", *parts, axis=axis)

    def take(self, x: ir.Value, positions: Sequence[int], axis: int) -> ir.Value:
        """Pick positions along an axis, with a Slice where they rise evenly and otherwise with a Gather."""
        first, step = positions[0], positions[1] - positions[0] if len(positions) > 1 else 1
        if step < 1 or (step > 1 and self.opset < 10) or [*positions] != [*range(first, positions[-1] + 1, step)]:
            return self("Gather", x, np.array(positions, np.int64), axis=axis)
        if len(positions) == shape_of(x)[axis]:
            return x
        steps = [step] if step > 1 else None
        return self("Slice", x, starts=[first], ends=[positions[-1] + 1], axes=[axis], steps=steps)

    def scaled(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self("Mul", x, float(factor))

    def plus(self, x: ir.Value, addend: ir.Value | Array | None) -> ir.Value:
        return x if addend is None else self("Add", x, addend)


Recipe = Callable[[Make, ir.Node, int], ir.Value | Sequence[ir.Value | None] | None]
"""From a node, and its first input's rank, to its result or its results. None leaves the node as it is."""


def spell_out(model: ir.Model, recipes: Mapping[str, Recipe], *, shapeless: bool = False) -> bool:
    """Replace nodes by their recipes, keeping each one's name and outputs' names. Return whether any changed.

    Recipes are listed by operator, after its domain and a dot unless that is ONNX's own. They get the nodes that work
    in float32 and whose first input has a known rank. With `shapeless` they get every node, with 0 for an unknown rank.
    """
    changed = False
    for old in list(model.graph):
        recipe, x = recipes.get(f"{old.domain}.{old.op_type}".lstrip(".")), old.inputs[0] if old.inputs else None
        is_real = any(each and each.dtype == ir.DataType.FLOAT for each in old.inputs)
        shape = x.shape if x and is_real else None
        if recipe and (shapeless or shape is not None):
            changed |= _apply(recipe, Make(old, model.opset_imports[""]), 0 if shape is None else len(shape))
    return changed


def _apply(recipe: Recipe, make: Make, rank: int) -> bool:
    old = make.old
    old.meta.pop(UNSPELLED, None)
    try:
        if (results := recipe(make, old, rank)) is not None:
            _replace(make, [results] if isinstance(results, ir.Value) else results)
            return True
    except Unspellable as reason:
        old.meta[UNSPELLED] = json.dumps(reason.args)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        pass  # The node is invalid, and running the model will say how.
    for node in make.nodes:
        node.resize_inputs(0)
    return False


def _replace(make: Make, results: Sequence[ir.Value | None]) -> None:
    old, pairs = make.old, dict[ir.Value, ir.Value]()
    assert old.graph is not None
    for value, result in zip(old.outputs, [*results, *[None] * len(old.outputs)], strict=False):
        if not is_used(value):
            continue
        if result is None:
            raise Unspellable("outputs", f'"{value.name}" is used', "those of inference", "do without that output")
        is_new = result.producer() in make.nodes and result not in pairs  # It will take the output's name.
        pairs[result if is_new else make("Identity", result)] = value
    source = make.named_after
    weights = [each.name for each in source.inputs if each and each.is_initializer() and static_shape(each)]
    names = old.meta.get(SOURCE_NAMES) or [source.name, *weights]
    for node in make.nodes:
        node.meta.update(old.meta if node.op_type == old.op_type else {})
        node.meta[SOURCE_NAMES] = names
    for result, value in pairs.items():
        result.name, result.type = value.name, result.type or value.type
        result.shape = value.shape if result.shape is None else result.shape
    if last := next((result.producer() for result in pairs), None):
        last.name = source.name
    ir.convenience.replace_all_uses_with([*pairs.values()], [*pairs], replace_graph_outputs=True)
    old.graph.insert_after(old, make.nodes)
    old.graph.remove(old, safe=True)


def record_reasons(model: ir.Model) -> None:
    """Write into each node that a recipe gave up on why it did, for the partition report."""
    for node in model.graph:
        if UNSPELLED in node.meta:
            node.metadata_props[UNSPELLED] = node.meta[UNSPELLED]


def inputs_of(node: ir.Node, count: int) -> list[ir.Value | None]:
    """Return a node's first `count` inputs, with None for those that are left out."""
    return [*node.inputs, *[None] * count][:count]


def required(node: ir.Node, count: int) -> Iterator[ir.Value]:
    """Return a node's first `count` inputs, which its operator requires."""
    return filter(None, node.inputs[:count])


def attributes_of(node: ir.Node, *left_out: str) -> dict[str, Any]:
    return {name: each.value for name, each in node.attributes.items() if name not in left_out}


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def made_by(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """Return the node that makes `value`, if it is one of these operators of ONNX's own."""
    node = value.producer() if value else None
    return node if node and not node.domain and node.op_type in ops else None


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    """Return the sizes of a tensor that a recipe needs to be static and not empty."""
    if (shape := static_shape(value)) is None or 0 in shape:
        actual, remedy = f'"{value and value.name}" is {value and value.shape}', "pad to a fixed size"
        raise Unspellable("static shapes", actual, "sizes known at compile time, and none of 0", remedy)
    return shape


def weights_of(value: ir.Value | None) -> Array:
    """Return the value of a tensor that a recipe needs to be constant."""
    if (array := constant_of(value)) is None:
        remedy = "make it an initializer; if it is a model input, fix it:  inputs: {NAME: {value: ...}}"
        actual = f'"{value and value.name}" is computed at run time'
        raise Unspellable("constant input", actual, "known at compile time", remedy)
    return array


def refuse(**options: object) -> None:
    """Leave a node for the CPU if it has any of these inputs or options, which its recipe does not cover."""
    if given := [name for name, each in options.items() if each]:
        raise Unspellable("options", f"it has {', '.join(given)}", "none of these", "export the model without them")
