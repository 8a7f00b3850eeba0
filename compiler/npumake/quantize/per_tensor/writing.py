"""Writes the chosen factors, widths and grids into a body, which gives the graph that emitters take."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.lowering.encodings import data_of
from npumake.numerics import Array
from npumake.quantize.per_tensor.body import only_picks
from npumake.quantize.per_tensor.channels import scaled_constants
from npumake.quantize.per_tensor.editor import GraphEditor
from npumake.quantize.per_tensor.filters import (
    as_given,
    filters_of,
    largest_pairs,
    rounded_filters,
    stored_weights,
    weight_scales,
)
from npumake.quantize.per_tensor.graph import WEIGHTED, Grid, Int8Weights, PerTensorGraph
from npumake.quantize.per_tensor.model import NoiseModel, Scaling
from npumake.quantize.per_tensor.rules import Wide
from npumake.quantize.per_tensor.widths import Part
from npumake.quantize.weights import Rounded

LARGEST_BIAS = 2.0**30
PAIR_MARGIN = 3
"""The steps by which rounding may raise the sum of two weights."""
_ONLY_ARGUMENTS = ("Clip", "Resize", "Upsample")
"""The operators whose constants say what to do, and are not computed with."""


@dataclass(frozen=True)
class Design:
    """All that is decided for a body, but for the rounding of its weights."""

    model: NoiseModel
    scaling: Scaling
    wide: Collection[Part]
    weight_bits: Mapping[str, int]
    """By weighted node, for where it does not stay in float."""
    fitted: Mapping[str, Rounded] = field(default_factory=dict)
    """By node: the weights that high effort fitted."""

    def scaled_filters(self, node: Node) -> tuple[Array, Array]:
        """A weighted node's real weights, as `filters_of` has them, and its bias, with the factors folded in."""
        noise = self.model.weights[node]
        read, written = (self.scaling.factors[slots].astype(np.float32) for slots in (noise.reads, noise.writes))
        filters = filters_of(node)
        if (read != 1).any() or (written != 1).any():
            filters = filters * written[..., None, None] / read[:, None, None]
        return filters, node.inputs[2].array * written.ravel()

    def with_fitted(self, weights: Sequence[Rounded]) -> "Design":
        """With these weights, if there are any, for the nodes whose own the quantizer would round, in order."""
        model, has_floats = self.model, self.model.rules.wide == Wide.FLOAT
        nodes = (node.name for node in model.weights if not (has_floats and node in self.wide))
        names = [name for name in nodes if name not in model.body.given_steps]
        return replace(self, fitted=dict(zip(names, weights, strict=True))) if weights else self

    def written(self) -> PerTensorGraph:
        return _GraphWriter(self).finish()


class _GraphWriter:
    def __init__(self, design: Design) -> None:
        self._design, self._model, self._body = design, design.model, design.model.body
        self._editor = GraphEditor(self._body.graph, self._body.sources)
        self._grids, self._weights = dict[str, Grid | None](), dict[str, Int8Weights]()
        self._names, self._converted = dict[str, str](), dict[tuple[str, Grid, int], str]()

    def finish(self) -> PerTensorGraph:
        self._grids |= {tensor.name: self._stored(tensor) for tensor in self._body.graph.inputs}
        for node in self._body.graph.nodes:
            if self._body.is_fused_clamp(node):
                self._store(node, {}, self._grids[node.inputs[0].name])
            else:
                self._write(node)
        graph = self._editor.graph()
        grids = {name: grid for name, grid in self._grids.items() if grid and name in graph.tensors}
        return PerTensorGraph(graph, grids, self._weights, self._editor.sources)

    def _stored(self, tensor: Tensor) -> Grid | None:
        group = self._model.group_of[tensor.name]
        return self._model.grid(group, self._design.scaling, group in self._design.wide)

    def _write(self, node: Node) -> None:
        result = self._body.result_of(node)
        group, stored = self._model.group_of[result.name], self._stored(result)
        is_inner = node in group.inner
        is_wide = (group if is_inner else node) in self._design.wide
        own = stored if is_inner else self._own_grid(node, result, is_wide)
        if node.op == "Identity":
            return self._round(node, own, stored)
        names = {t.name: self._name(t) if is_inner else self._read(t, is_wide, node) for t in node.operands}
        inputs = {index: names[name] for index, name in enumerate(node.proto.input) if name in names}
        if node.op in WEIGHTED:
            inputs |= self._weigh(node, self._grids[inputs[0]] if own else None)
        elif node.op not in _ONLY_ARGUMENTS:
            inputs |= self._constants(node, own, is_inner)
        if result is node.output:
            return self._store(node, inputs, own)
        self._grids[node.output.name] = own
        return self._editor.keep(node, inputs)

    def _store(self, node: Node, inputs: Mapping[int, str], own: Grid | None) -> None:
        """Write a node whose result has the grid `own`, and then the conversion to its group's, if that is another."""
        editor, result, stored = self._editor, node.output, self._stored(node.output)
        made = result.name if own == stored else editor.tensor(f"{result.name}.written", result.shape)
        editor.keep(node, inputs, {0: made})
        self._grids |= dict.fromkeys([*(tensor.name for tensor in node.outputs), made], own)
        if own != stored:
            self._grids[editor.add("Identity", [made], result.name, node)] = stored

    def _own_grid(self, node: Node, result: Tensor, is_wide: bool) -> Grid | None:
        """The grid that a node writes, which is that of its result's group unless something forbids it."""
        model, given = self._model, self._body.given.get(result.name)
        grid = model.grid(model.group_of[result.name], self._design.scaling, is_wide)
        kept = given if given and model.allows(given, is_wide) else None
        return grid and (model.rules.fixed_grids.get((node.op, grid.bits)) or kept or grid)

    def _round(self, node: Node, own: Grid | None, stored: Grid | None) -> None:
        """Write the source's rounding, unless its operand is on that grid already."""
        name, editor = self._clipped(node, own, stored), self._editor
        if own != stored and own != self._grids[name]:
            name = self._convert(name, own, node)
        if self._grids[name] == stored and node.output not in self._body.graph.outputs:
            self._names[node.output.name] = name
        else:
            self._grids[editor.add("Identity", [name], node.output.name, node)] = stored

    def _clipped(self, rounding: Node, *onward: Grid | None) -> str:
        """The operand, within the source's range. Quantizers drop a Relu or a Clip that such a range implies."""
        name, editor = self._name(rounding.inputs[0]), self._editor
        if (ends := self._body.given_ends.get(rounding.name)) is None:
            return name
        (low, high), own = ends, self._grids[name]
        grids = filter(None, (own, *onward))
        if any(low.max() - g.scale < g.ends[0] and g.ends[1] < high.min() + g.scale for g in grids):
            return name
        for op, bounds in [("Max", [low]), ("Min", [high])] if low.ndim else [("Clip", [low, high])]:
            grid = own if low.ndim else None
            constants = [editor.constant(f"{rounding.name}.end", grid.rounded(b) if grid else b) for b in bounds]
            name = editor.add(op, [name, *constants], editor.tensor(f"{name}.clipped", editor.shapes[name]), rounding)
            self._grids |= dict.fromkeys(constants, grid) | {name: own}
        return name

    def _name(self, tensor: Tensor) -> str:
        return self._names.get(tensor.name, tensor.name)

    def _read(self, tensor: Tensor, is_wide: bool, reader: Node) -> str:
        """The tensor at the reader's width."""
        grid = self._model.grid(self._model.group_of[tensor.name], self._design.scaling, is_wide)
        return self._convert(self._name(tensor), grid, reader)

    def _convert(self, name: str, grid: Grid | None, serving: Node) -> str:
        if grid is None or grid == self._grids[name]:
            return name
        if (known := (name, grid, self._body.segments[self._body.sources[serving.name]])) not in self._converted:
            made = self._editor.tensor(f"{name}.int{grid.bits}", self._editor.shapes[name])
            self._converted[known] = self._editor.add("Identity", [name], made, serving)
            self._grids[made] = grid
        return self._converted[known]

    def _weigh(self, node: Node, source: Grid | None) -> dict[int, str]:
        """The node's new weights and bias. `source` is the grid that it reads, unless it stays in float."""
        model, (filters, bias), editor = self._model, self._design.scaled_filters(node), self._editor
        if source is None:
            weights = editor.constant(node.inputs[1].name, as_given(node, filters))
            return {1: weights, 2: editor.constant(node.inputs[2].name, bias)}
        is_shared, reads = model.shares_scale(node), model.weights[node].reads
        if (rounded := self._design.fitted.get(node.name)) is None:
            least, bits = np.abs(bias) / (source.scale * LARGEST_BIAS), self._design.weight_bits[node.name]
            if (most := model.rules.largest_weight_pair) and node.name not in self._body.given_steps:
                least = np.maximum(least, largest_pairs(node, filters) / (most - PAIR_MARGIN))
            scale = weight_scales(filters, least, bits, is_shared, self._body.given_steps.get(node.name))
            mean = (model.values.mean * self._design.scaling.factors)[reads] * model.is_calibrated
            rounded = rounded_filters(node, filters, scale, mean, bits)
        stored = stored_weights(node, rounded, is_shared)
        self._weights[name := editor.constant(node.inputs[1].name, stored.reals())] = stored
        return {1: name, 2: editor.constant(node.inputs[2].name, bias - rounded.drift)}

    def _constants(self, node: Node, own: Grid | None, shares_grid: bool) -> dict[int, str]:
        """Give each constant that the node computes with its factors and a grid."""
        inputs = {}
        for index, name in enumerate(node.proto.input):
            tensor = self._body.graph.tensors.get(name)
            if not (tensor and tensor.is_constant and tensor.is_float and tensor.size):
                continue
            if only_picks(node) and tensor not in data_of(node):
                continue
            array = self._with_factors(node, tensor.array) if index in scaled_constants(node) else tensor.array
            grid = own if shares_grid or own is None else self._constant_grid(array, own.bits > 8)
            inputs[index] = self._editor.constant(name, grid.rounded(array) if grid else array)
            self._grids[inputs[index]] = grid
        return inputs

    def _with_factors(self, node: Node, array: Array) -> Array:
        factors, slots = self._design.scaling.factors, self._model.channels.slots
        ratio = factors[slots[node.output.name]]
        if node.op == "Mul":
            ratio = ratio / factors[slots[node.operands[0].name]]
        if (ratio == 1).all():
            return array
        scaled = np.asarray(array * ratio)
        return scaled.reshape(array.shape) if scaled.size == array.size else scaled

    def _constant_grid(self, array: Array, is_wide: bool) -> Grid:
        assert not (is_wide and self._model.rules.wide == Wide.FLOAT)
        if array.min() == array.max() and abs(array.max()) > 1e-30:  # A power of 2 steps holds it exactly.
            return Grid(16 if is_wide else 8, float(abs(array.max())) / (2**14 if is_wide else 2**6), 0)
        return self._model.grid_within(np.maximum([-array.min(), array.max()], 0).astype(np.float64), is_wide)
