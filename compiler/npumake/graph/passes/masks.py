"""Gives masked attention one form: Softmax(Add(scores, Max(mask, LOWEST))).

Exporters mask by Add, Sub or Where, with -inf, the lowest float or -10000, and scale or reshape afterwards. In this
form the mask is an operand of the NPU's softmax, so no tensor that is calibrated ever holds such numbers.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from npumake.graph.interface import LOWEST, MASKED_BELOW
from npumake.graph.passes.convert import constant_of, new_constant
from npumake.graph.passes.shapes import static_shape

ABSORBING = -1e5
"""Below this, float32 loses the scores in the sum, so a row that is wholly masked comes out uniform."""
LAYERS = ("Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN")
_BETWEEN = ("Add", "Cast", "Clip", "Div", "Max", "Mul", "Reshape", "Sub", "Tanh", "Where")


class _Mask(NamedTuple):
    op: str
    operand: ir.Value
    side: int
    """Which input of `op` the scores were."""
    factor: float
    reshaped_from: tuple[int, ...] | None


def gather_masks(model: ir.Model) -> bool:
    """Move each softmax's masks into one addition just before it, and return whether anything changed."""
    rewriter = _Rewriter(model.graph, model.opset_imports[""])
    softmaxes = [node for node in model.graph if node.op_type == "Softmax" and model.opset_imports[""] >= 9]
    changed = any([rewriter.rewrite(node) for node in softmaxes])  # noqa: C419 (each must run)
    model.graph.sort()
    return changed


def learned_values(graph: ir.Graph) -> set[ir.Value | None]:
    """Find the values that depend on a layer's result."""
    learned: set[ir.Value | None] = set()
    for node in graph:
        if node.op_type in LAYERS or not learned.isdisjoint(node.inputs):
            learned.update(node.outputs)
    return learned


class _Rewriter:
    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self._graph, self._opset = graph, opset
        self._made: dict[object, ir.Value] = {}
        self._learned = learned_values(graph)

    def rewrite(self, softmax: ir.Node) -> bool:
        logits = softmax.inputs[0]
        if (
            logits is None
            or logits.dtype != ir.DataType.FLOAT
            or not _shape(softmax.outputs[0])
            or not self._is_scores(logits)
        ):
            return False
        shape = _shape(logits)
        masks, name = self._detached(softmax), str(logits.name)
        total = None
        for mask in masks:
            additive = self._additive(mask, shape)
            total = additive if total is None else self._node("Add", total, additive)
        if total is not None:
            scores = softmax.inputs[0]
            masked = ir.node(
                "Add", [scores, self._node("Max", self._levelled(total, softmax), LOWEST)], name=f"{softmax.name}.mask"
            )
            masked.outputs[0].name = f"{name}.masked"
            self._graph.append(masked)
            softmax.replace_input_with(0, masked.outputs[0])
        return self._unguarded(softmax, total) or bool(masks)

    def _is_scores(self, value: ir.Value | None) -> bool:
        return value is not None and value in self._learned and bool(_shape(value))

    def _levelled(self, mask: ir.Value, softmax: ir.Node) -> ir.Value:
        """Subtract each row's largest entry, which changes no probability. The NPU's masks reach down only to -128."""
        rank = len(_shape(softmax.outputs[0]))
        axis = softmax.attributes.get_int("axis", -1 if self._opset >= 13 else 1) % rank
        mask = self._node("Expand", mask, (1,) * rank)
        largest = self._largest(mask, (axis,) if self._opset >= 13 else tuple(range(axis, rank)))
        return self._node("Sub", mask, self._node("Where", self._node("Greater", largest, ABSORBING), largest, 0.0))

    def _largest(self, mask: ir.Value, axes: tuple[int, ...]) -> ir.Value:
        return self._node("ReduceMax", mask, axes) if self._opset >= 18 else self._node("ReduceMax", mask, axes=axes)

    def _detached(self, softmax: ir.Node) -> list[_Mask]:
        """Takes the masks out of the chain above `softmax`, as far up as they could move down to it."""
        masks, value, factor, reshaped = [], softmax.inputs[0], 1.0, False
        while value and (node := value.producer()) and len(value.uses()) == 1 and not value.is_graph_output():
            side = next((i for i, each in enumerate(node.inputs) if self._is_scores(each)), None)
            if side is None or node.op_type not in _BETWEEN:
                break
            scores, others = node.inputs[side], [each for i, each in enumerate(node.inputs) if i != side and each]
            assert scores is not None
            number = constant_of(others[-1]) if others else None
            scalar = float(number.item()) if number is not None and number.size == 1 else None
            if node.op_type == "Reshape":
                reshaped = True
            elif _shape(scores) != _shape(value):
                break
            elif self._masks(node.op_type, side, others[-1] if others else None):
                # Neither a floor under masked scores nor a mask of zeros changes any probability.
                if node.op_type != "Max" and (number is None or number.any()):
                    masks.append(_Mask(node.op_type, others[0], side, factor, _shape(value) if reshaped else None))
                value.replace_all_uses_with(scores)
                self._graph.remove(node, safe=True)
            elif node.op_type in ("Mul", "Div") and scalar and scalar > 0 and (node.op_type, side) != ("Div", 1):
                factor = factor * scalar if node.op_type == "Mul" else factor / scalar
            elif node.op_type != "Add":
                break
            value = scores
        return masks

    def _masks(self, op: str, side: int, other: ir.Value | None) -> bool:
        number = constant_of(other)
        if op in ("Where", "Max"):
            return number is not None and bool((number <= MASKED_BELOW).all())
        if other is None or (op, side) not in (("Add", 0), ("Add", 1), ("Sub", 0)):
            return False
        if number is None:
            return other not in self._learned
        return bool(((-number if op == "Sub" else number) <= MASKED_BELOW).any()) or not number.any()

    def _additive(self, mask: _Mask, shape: tuple[int, ...]) -> ir.Value:
        result = mask.operand
        if mask.op == "Where":
            result = self._node("Where", result, *((0.0, LOWEST) if mask.side == 1 else (LOWEST, 0.0)))
        elif (factor := -mask.factor if mask.op == "Sub" else mask.factor) != 1:
            result = self._node("Mul", result, factor)
        if mask.reshaped_from:
            result = self._node("Reshape", self._node("Expand", result, mask.reshaped_from), shape)
        return result

    def _unguarded(self, softmax: ir.Node, mask: ir.Value | None) -> bool:
        """Replace torch's Where(IsNaN(p), 0, p), for rows that are all -inf, with a test of the mask itself."""
        probabilities = softmax.outputs[0]
        readers = {use.node.op_type: use.node for use in probabilities.uses()}
        if readers.keys() != {"IsNaN", "Where"} or len(probabilities.uses()) != 2:
            return False
        guard, zero = readers["Where"], constant_of(readers["Where"].inputs[1])
        if guard.inputs[0] is not readers["IsNaN"].outputs[0] or zero is None or zero.size != 1 or zero.any():
            return False
        if mask is not None and not _is_finite(mask):
            seen = self._node("Greater", self._largest(mask, (-1,)), -np.inf)
            probabilities = self._node("Mul", probabilities, self._node("Where", seen, 1.0, 0.0))
        guard.op_type = "Identity"
        guard.resize_inputs(1)
        guard.replace_input_with(0, probabilities)
        return True

    def _node(self, op: str, *inputs: ir.Value | float | tuple[int, ...], **attributes: Any) -> ir.Value:
        """Add a node, or reuse an equal one, since layers share one mask."""
        if (key := (op, *inputs, *attributes.values())) not in self._made:
            name = f"attention_mask.{op}_{len(self._made)}"
            values = [
                each
                if isinstance(each, ir.Value)
                else new_constant(
                    self._graph, f"{name}.{i}", np.array(each, np.int64 if isinstance(each, tuple) else "f")
                )
                for i, each in enumerate(inputs)
            ]
            node = ir.node(op, values, attributes, name=name)
            node.outputs[0].name = name
            self._graph.append(node)
            self._made[key] = node.outputs[0]
        return self._made[key]


def _shape(value: ir.Value) -> tuple[int, ...]:
    return static_shape(value) or ()


def _is_finite(mask: ir.Value) -> bool:
    node = mask.producer()
    choices = [constant_of(each) for each in (node.inputs[1:] if node and node.op_type == "Where" else [mask])]
    return all(each is not None and np.isfinite(each).all() for each in choices)
