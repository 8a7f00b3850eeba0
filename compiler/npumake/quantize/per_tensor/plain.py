"""Brings an MBLT's body into the few plain forms that the per-tensor quantizer and the emitters work with."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npumake.graph.mblt import Mblt
from npumake.graph.model import Graph, Node, Shape, Tensor
from npumake.graph.weight_steps import weight_steps
from npumake.lowering.encodings import encoding_of, encodings, fill_of
from npumake.lowering.network.encoding import ends
from npumake.lowering.ops.arithmetic import per_channel
from npumake.lowering.ops.padding import pad_widths
from npumake.lowering.ops.softmax import masked_softmaxes
from npumake.lowering.windows import kernel_of
from npumake.numerics import Array
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.derived_statistics import with_derived_statistics
from npumake.quantize.per_tensor.body import FloatBody, only_picks
from npumake.quantize.per_tensor.editor import GraphEditor
from npumake.quantize.per_tensor.graph import Grid
from npumake.quantize.per_tensor.profile import TensorProfile
from npumake.quantize.per_tensor.saturation import with_limits

PADS_AS_INPUT = 11
"""The first opset in which a Pad's widths are an input."""


def plain_body(mblt: Mblt, statistics: Statistics) -> FloatBody:
    graph = mblt.graph.extract(mblt.body.nodes, mblt.body.inputs, mblt.body.outputs)
    writer = _PlainWriter(graph, with_derived_statistics(statistics, mblt.graph), mblt.graph)
    for node in graph.nodes:
        writer.write(node)
    plain, steps = writer.editor.graph(), weight_steps(mblt.graph)
    stored = [*plain.inputs, *(tensor for node in plain.nodes if not only_picks(node) for tensor in node.outputs)]
    stored += [node.output for node in plain.nodes if node.op in ("Concat", "Pad")]
    given = {
        tensor.name: Grid(each.bits, each.scale[0], round(each.zero_point[0]))
        for tensor, each in encodings(mblt.graph).items()
        if each.axis is None
    }
    sources, profiles = writer.editor.sources, {tensor.name: writer.profile(tensor) for tensor in stored}
    kept_steps = {name: steps[source] for name, source in sources.items() if source in steps}
    masking = {add.name: add.inputs[0].name for add, _ in (each.nodes for each in masked_softmaxes(mblt.graph))}
    profiles |= {name: writer.profile(plain.tensors[name]) for name in masking.values() if name in plain.tensors}
    segments = {node.name: mblt.placements[node].segment for node in mblt.body.nodes}
    given_ends = {
        node.name: ends(encoding.spread(0 if encoding.axis is None else len(node.output.shape)))
        for node in graph.nodes
        if (encoding := encoding_of(node))
    }
    return with_limits(FloatBody(plain, sources, profiles, given, kept_steps, given_ends, segments), masking)


class _PlainWriter:
    def __init__(self, graph: Graph, statistics: Statistics, whole: Graph) -> None:
        self.editor = GraphEditor(graph, {node.name: node.name for node in graph.nodes})
        self._graph, self._statistics, self._steps = graph, statistics, weight_steps(whole)
        self._made, self._absorbed = dict[str, TensorProfile](), set[Node]()
        self._masking = {fusion.nodes[0].name for fusion in masked_softmaxes(whole)}

    def profile(self, tensor: Tensor) -> TensorProfile:
        return self._made.get(tensor.name) or TensorProfile.of(tensor, self._statistics)

    def write(self, node: Node) -> None:
        editor, x = self.editor, node.inputs[0]
        if node in self._absorbed or node.op == "QuantizeLinear":
            return
        if node.op == "DequantizeLinear":
            editor.add("Identity", [self._graph.producer[x].inputs[0].name], node.output.name, node)
        elif node.op == "Identity" or (node.op in ("Max", "Mean", "Min", "Sum") and len(node.inputs) == 1):
            self._reshape(x.name, node.output.name, node)
        elif node.op in ("Mean", "Sum"):
            self._sum(node)
        elif node.op in ("Conv", "ConvTranspose"):
            self._convolution(node)
        elif node.op in ("Gemm", "MatMul"):
            self._product(node)
        elif node.op == "BatchNormalization":
            self._batch_norm(node)
        elif node.op == "Pad" and self._is_never_picked(node):
            self._pad_by_edges(node)
        else:
            editor.keep(node)

    def _is_never_picked(self, pad: Node) -> bool:
        """Whether only MaxPools read a Pad whose fill is below all values, and every window of theirs holds a value."""
        readers, widths = self._graph.consumers[pad.output], pad_widths(pad)
        if pad.output in self._graph.outputs or any(each.op != "MaxPool" for each in readers):
            return False
        is_spatial = not any(before or after for axis, before, after in widths if axis < 2)
        widest = max(max(each[1:]) for each in widths) + max(max(n.attributes.get("pads") or [0]) for n in readers)
        is_narrow = all(widest < min(kernel_of(n)) and max(n.attributes.get("dilations") or [1]) == 1 for n in readers)
        return is_spatial and is_narrow and fill_of(pad) < min(self._ends(pad.inputs[0])[0], 0)

    def _pad_by_edges(self, pad: Node) -> None:
        """Repeating the edge gives the same maxima, and keeps a huge fill from setting the range."""
        x, widths = pad.inputs[0], np.zeros((2, len(pad.output.shape)), np.int64)
        for axis, *both in pad_widths(pad):
            widths[:, axis] = both
        if pad.opset < PADS_AS_INPUT:
            self.editor.add("Pad", [x.name], pad.output.name, pad, mode="edge", pads=widths.ravel().tolist())
        else:
            self.editor.add("Pad", [x.name, *self._constants(pad, widths.ravel())], pad.output.name, pad, mode="edge")

    def _convolution(self, node: Node) -> None:
        given, channels = node.input("B"), node.output.shape[1]
        gain, bias, result = self._with_affine(node, 1, np.ones(channels), given.array if given else np.zeros(channels))
        weights, groups = node.inputs[1].array, node.attributes.get("group", 1)
        if (gain != 1).any():
            split = (groups, -1, 1) if node.op == "Conv" else (groups, 1, -1)
            grouped = weights.reshape(groups, -1, *weights.shape[1:])
            weights = (grouped * gain.reshape(*split, *[1] * (weights.ndim - 2))).reshape(weights.shape)
        self.editor.keep(node, dict(enumerate(self._constants(node, weights, bias), 1)), {0: result.name})

    def _with_affine(self, node: Node, axis: int, gain: Array, bias: Array) -> tuple[Array, Array, Tensor]:
        """Absorb the sums and products with a constant for each channel that follow a weighted node."""
        result = node.output
        for reader, vector in self._affine_readers(node, axis):
            if reader.op in ("Mul", "Div"):
                if node.name in self._steps:  # Its integers are to be kept as they are.
                    break
                gain, bias = (each * (vector if reader.op == "Mul" else 1 / vector) for each in (gain, bias))
            else:
                bias = bias + (vector if reader.op == "Add" else -vector)
            self._absorbed.add(reader)
            result = reader.output
        return gain, bias, result

    def _affine_readers(self, node: Node, axis: int) -> Iterator[tuple[Node, Array]]:
        result = node.output
        while len(readers := self._graph.consumers[result]) == 1 and result not in self._graph.outputs:
            (reader,) = readers
            if reader.name in self._masking:  # In a bias, a mask's depth would set the range.
                return
            places = {"Add": (0, 1), "Mul": (0, 1), "Sub": (1,), "Div": (1,)}.get(reader.op, ())
            constant = next((reader.inputs[place] for place in places if reader.inputs[place].is_constant), None)
            fits = constant and reader.output.shape == result.shape
            if not (constant and fits) or (vector := per_channel(constant.array, result.shape, axis)) is None:
                return
            yield reader, vector
            result = reader.output

    def _product(self, node: Node) -> None:
        flipped = [bool(node.attributes.get(name)) for name in ("transA", "transB")]
        matrices = [t.is_constant and len(t.shape) >= 2 and math.prod(t.shape[:-2]) == 1 for t in node.inputs[:2]]
        if not any(matrices) and node.op == "MatMul":
            return self.editor.keep(node)
        alpha, beta = (node.attributes.get(name, 1.0) for name in ("alpha", "beta"))
        addend, shape, side = node.input("C"), node.output.shape, int(matrices[1])
        axis = len(shape) - 1 - (not side and any(matrices))
        bias = per_channel(addend.array, shape, axis) if addend and addend.is_constant and any(matrices) else None
        if any(matrices) and (addend is None or bias is not None):
            start = np.zeros(shape[axis]) + (0 if bias is None else beta * bias)
            gain, bias, result = self._with_affine(node, axis, np.full(shape[axis], alpha), start)
            return self._gemm(node, side, flipped, gain, bias, result.name, self.profile(result))
        # What is added, and alpha, come after the product, whose values are then known only within bounds.
        whole = self.profile(node.output)
        product = self._less(whole, addend, beta) if addend else whole
        made = self._tensor(node, "product", shape, product) if addend else node.output.name
        if any(matrices):
            self._gemm(node, side, flipped, np.full(shape[axis], alpha), np.zeros(shape[axis]), made, product)
        else:
            left, right = (self._turned(t.name, node) if f else t.name for t, f in zip(node.inputs, flipped))  # noqa: B905
            unscaled = product.through(lambda x: x / (alpha or 1), product.gain * alpha**2)
            plain = made if alpha == 1 else self._tensor(node, "unscaled", shape, unscaled)
            self.editor.add("MatMul", [left, right], plain, node)
            if alpha != 1:
                self.editor.add("Mul", [plain, *self._constants(node, np.array(alpha))], made, node)
        if addend:
            self.editor.add("Add", [made, self._times(addend, beta, node)], node.output.name, node)
        return None

    def _gemm(
        self, node: Node, side: int, flipped: list[bool], gain: Array, bias: Array, result: str, profile: TensorProfile
    ) -> None:
        """Write a product with the constant matrix on `side` as a Gemm over rows, between reshapes and transposes."""
        editor, matrix, x = self.editor, node.inputs[side].array, node.inputs[1 - side].name
        matrix = matrix.reshape(matrix.shape[-2:])
        matrix = matrix if flipped[side] == bool(side) else matrix.T
        x = self._turned(x, node) if flipped[1 - side] == bool(side) else x
        if len(editor.shapes[x]) != 2:
            rows = math.prod(editor.shapes[x][:-1]), editor.shapes[x][-1]
            x = self._reshape(x, editor.tensor(f"{node.name}.rows", rows), node)
        shape: Shape = node.output.shape
        flat = editor.shapes[x][0], len(matrix)
        is_channel = profile.axis == len(shape) - 1 - (not side)
        made = result if side and len(shape) == 2 else editor.tensor(f"{node.name}.flat", flat)
        self._made[made] = profile.along(1, len(matrix), is_channel)
        weights = matrix if (gain == 1).all() else matrix * gain[:, None]
        editor.add("Gemm", [x, *self._constants(node, weights, bias)], made, node, transB=1)
        if not side:
            turned = editor.tensor(f"{node.name}.turned", shape[:-2] + shape[:-3:-1])
            self._turned(self._reshape(made, turned, node), node, result)
        elif made != result:
            self._reshape(made, result, node)

    def _batch_norm(self, node: Node) -> None:
        """It becomes a depthwise convolution, whose weights have a scale for each channel."""
        gamma, beta, mean, variance = (tensor.array.astype(np.float64) for tensor in node.inputs[1:])
        gain, (x, *_), editor = (
            gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5)),
            node.inputs,
            self.editor,
        )
        constants = self._constants(node, gain.reshape(-1, 1, 1, 1), beta - gain * mean)
        if len(x.shape) == 4:
            editor.add("Conv", [x.name, *constants], node.output.name, node, group=len(gain), kernel_shape=[1, 1])
            return
        shape = (x.shape[0] if len(x.shape) > 1 else x.size // len(gain), len(gain), 1, math.prod(x.shape[2:]))
        made = self._tensor(node, "normalized", shape, self.profile(node.output).along(1, len(gain), True))
        maps = self._reshape(x.name, editor.tensor(f"{node.name}.maps", shape), node)
        editor.add("Conv", [maps, *constants], made, node, group=len(gain), kernel_shape=[1, 1])
        self._reshape(made, node.output.name, node)

    def _sum(self, node: Node) -> None:
        made, mean = node.output.name, self.profile(node.output)
        if node.op == "Mean":
            made = self._tensor(node, "sum", node.output.shape, mean.through(lambda x: 2 * x, mean.gain / 4))
        self.editor.add("Add", [tensor.name for tensor in node.inputs], made, node)
        if node.op == "Mean":
            self.editor.add("Mul", [made, *self._constants(node, np.array(0.5))], node.output.name, node)

    def _less(self, whole: TensorProfile, addend: Tensor, times: float) -> TensorProfile:
        """Bounds for a sum without one of its terms."""
        seen, values = whole.seen, addend.array if addend.is_constant else self._ends(addend)
        low, high = (times * values).min(), (times * values).max()
        return replace(whole, seen=replace(seen, lows=seen.lows - high, highs=seen.highs - low))

    def _ends(self, tensor: Tensor) -> Array:
        while (node := self._graph.producer.get(tensor)) and only_picks(node) and node.op not in ("Concat", "Pad"):
            tensor = node.inputs[0]
        seen = self.profile(tensor).seen
        return np.array([seen.lows.min(), seen.highs.max()])

    def _times(self, tensor: Tensor, factor: float, node: Node) -> str:
        if tensor.is_constant:
            return self._constants(node, tensor.array * factor)[0]
        if factor == 1:
            return tensor.name
        whole, ends = self.profile(node.output).along(0, 1, False), np.sort(self._ends(tensor) * factor)
        seen = replace(whole.seen, lows=ends[:1, None], highs=ends[1:, None], mean=np.zeros(1))
        made = self._tensor(node, "addend", tensor.shape, TensorProfile(seen, whole.samples, whole.gains))
        return self.editor.add("Mul", [tensor.name, *self._constants(node, np.array(factor))], made, node)

    def _tensor(self, node: Node, role: str, shape: Shape, profile: TensorProfile) -> str:
        self._made[name := self.editor.tensor(f"{node.name}.{role}", shape)] = profile
        return name

    def _constants(self, node: Node, *arrays: Array) -> list[str]:
        return [self.editor.constant(f"{node.name}.{number}", array) for number, array in enumerate(arrays, 1)]

    def _reshape(self, x: str, result: str, node: Node) -> str:
        shape = self.editor.constant(f"{node.name}.shape", np.array(self.editor.shapes[result], np.int64))
        return self.editor.add("Reshape", [x, shape], result, node)

    def _turned(self, x: str, node: Node, result: str | None = None) -> str:
        """Swap the last two axes."""
        *batch, rows, columns = self.editor.shapes[x]
        result = result or self.editor.tensor(f"{x}.turned", (*batch, columns, rows))
        return self.editor.add("Transpose", [x], result, node, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
