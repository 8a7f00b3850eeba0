"""Unrolls each Loop and Scan that holds a layer and runs a fixed number of times, as Keras's recurrent layers do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from npumake.graph.passes.constants import RANDOM
from npumake.graph.passes.convert import constant_of, new_constant
from npumake.graph.passes.masks import LAYERS
from npumake.graph.passes.recurrent import MOST_STEPS, check_unrolled_size
from npumake.graph.passes.spelling import Make, Unspellable, inputs_of, is_used, refuse, shape_of, spell_out
from npumake.numerics import Array


def unroll_loops(model: ir.Model) -> bool:
    """Replace loops by copies of their bodies, and return whether anything changed."""
    return spell_out(model, {"Loop": _loop, "Scan": _scan}, shapeless=True)


def _body(node: ir.Node) -> ir.Graph | None:
    body = node.attributes["body"].as_graph()
    return body if any(each.op_type in LAYERS for each in body.all_nodes()) else None


def _loop(make: Make, node: ir.Node, _: int) -> list[ir.Value | None] | None:
    if (body := _body(node)) is None:
        return None
    steps = _count_steps(make, node, body)
    copier, carried = _Copier(make, body, steps), [make.constant(np.array(True)), *node.inputs[2:]]
    produced = []
    for step in range(steps):
        results = copier.step(step, [make.constant(np.array(step, np.int64)), *carried])
        carried, rest = results[: len(carried)], results[len(carried) :]
        produced.append(rest)
    return [*carried[1:], *_stacked(make, node.outputs[len(carried) - 1 :], produced, {}, {})] if steps else None


def _scan(make: Make, node: ir.Node, _: int) -> list[ir.Value | None] | None:
    if (body := _body(node)) is None:
        return None
    refuse(**{"the batch axis of opset 8": make.opset < 9})
    input_axes, reversed_inputs, output_axes, reversed_outputs = (
        dict(enumerate(node.attributes.get_ints(f"scan_{side}_{what}", ())))
        for side in ("input", "output")
        for what in ("axes", "directions")
    )
    count = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 1)
    carried, scanned, produced = [*node.inputs[:count]], node.inputs[count:], []
    steps = shape_of(scanned[0])[input_axes.get(0, 0)]
    copier = _Copier(make, body, steps)
    for step in range(steps):
        places = [np.array(steps - 1 - step if reversed_inputs.get(i) else step, np.int64) for i in range(len(scanned))]
        elements = [make("Gather", x, places[i], axis=input_axes.get(i, 0)) for i, x in enumerate(scanned)]
        results = copier.step(step, [*carried, *elements])
        carried = results[:count]
        produced.append(results[count:])
    return [*carried, *_stacked(make, node.outputs[count:], produced, output_axes, reversed_outputs)]


def _stacked(
    make: Make,
    outputs: Sequence[ir.Value],
    by_step: Sequence[Sequence[ir.Value | None]],
    axes: Mapping[int, int],
    is_reversed: Mapping[int, int],
) -> list[ir.Value | None]:
    def stack(index: int) -> ir.Value:
        parts = [make("Unsqueeze", step[index], axes=[axes.get(index, 0)]) for step in by_step]
        return make.concat(parts[:: -1 if is_reversed.get(index) else 1], axes.get(index, 0))

    return [stack(index) if is_used(output) else None for index, output in enumerate(outputs)]


class _Copier:
    """Copies a body into the graph around it. The copies share the body's constants."""

    def __init__(self, make: Make, body: ir.Graph, steps: int) -> None:
        read = {*make.old.inputs, *(value for node in body.all_nodes() for value in node.inputs)}
        check_unrolled_size(steps, sum(array.size for value in read if (array := constant_of(value)) is not None))
        self._make, self._body, graph = make, body, make.old.graph
        assert graph is not None
        self._constants: dict[ir.Value | None, ir.Value | None] = {
            value: new_constant(graph, f"{make.old.name}.{name}", value.const_value.numpy())
            for name, value in body.initializers.items()
            if value.const_value is not None
        }

    def step(self, number: int, inputs: Sequence[ir.Value | None]) -> list[ir.Value | None]:
        """Add one run of the body, and return its outputs."""
        prefix = f"{self._make.old.name}.step_{number}"
        values = self._constants | dict(zip(self._body.inputs, inputs, strict=True))
        for node in self._body:
            outputs = [ir.Value(name=old.name and f"{prefix}.{old.name}", type=old.type) for old in node.outputs]
            attributes = [_copied(each, values) for each in node.attributes.values()]
            operands, name = [values.get(each, each) for each in node.inputs], f"{prefix}.{node.name}"
            self._make.nodes.append(
                ir.Node(node.domain, node.op_type, operands, attributes, outputs=outputs, name=name)
            )
            values.update(zip(node.outputs, outputs, strict=True))
        return [values.get(each, each) for each in self._body.outputs]


def _copied(attribute: ir.Attr, values: Mapping[ir.Value | None, ir.Value | None]) -> ir.Attr:
    """Copy a subgraph, so that it reads this step's values."""
    if attribute.type != ir.AttributeType.GRAPH:
        return attribute
    graph = attribute.as_graph().clone(allow_outer_scope_values=True)
    for node in graph.all_nodes():
        for index, value in enumerate(node.inputs):
            node.replace_input_with(index, values.get(value, value))
    return ir.AttrGraph(attribute.name, graph)


def _count_steps(make: Make, loop: ir.Node, body: ir.Graph) -> int:
    """Run the part of a loop's body that decides whether it goes on, which must follow from constants alone."""
    trips, condition = inputs_of(loop, 2)
    deciding = _deciding(body)
    starts = dict(zip(body.inputs[1:], [condition or make.constant(np.array(True)), *loop.inputs[2:]], strict=True))
    outside = [v for v in deciding if v not in body.inputs and (v.graph is not body or v.is_initializer())]
    known = {v: _constant(starts.get(v, v)) for v in (*outside, *(v for v in starts if v in deciding))}
    nodes = [node for node in body if not deciding.isdisjoint(node.outputs)]
    for node in nodes:
        if node.domain or node.op_type in RANDOM | {"If", "Loop", "Scan"}:
            raise _varying(node.outputs[0])
    evaluators = {node: ReferenceEvaluator(ir.to_proto(node), opsets={"": make.opset}) for node in nodes}
    most = int(_constant(trips).item()) if trips else None
    for step in range(MOST_STEPS + 1):
        if (most is not None and step >= most) or not known[body.inputs[1]].all():
            return step
        known[body.inputs[0]] = np.array(step, np.int64)
        for node, evaluator in evaluators.items():
            results: Any = evaluator.run(None, {str(each.name): known[each] for each in node.inputs if each})
            known.update(zip(node.outputs, results, strict=False))
        known |= {start: known[end] for start, end in zip(starts, body.outputs, strict=False) if start in deciding}
    return most or MOST_STEPS + 1


def _deciding(body: ir.Graph) -> set[ir.Value]:
    """Find the values that a loop's condition depends on, in this step or through earlier ones."""
    ends = dict(zip(body.inputs[1:], body.outputs, strict=False))
    reached = [body.inputs[1]]
    for value in reached:
        node = value.producer() if value.graph is body else None
        reached += [each for each in (node.inputs if node else [ends.get(value)]) if each and each not in reached]
    return {*reached}


def _constant(value: ir.Value | None) -> Array:
    if (array := constant_of(value)) is None:
        raise _varying(value)
    return array


def _varying(value: ir.Value | None) -> Unspellable:
    actual = f'it depends on "{value and value.name}"'
    return Unspellable("count of steps", actual, "known at compile time", "export the loop with a fixed count")
