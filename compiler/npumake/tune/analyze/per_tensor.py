"""Measures the noise that each operator adds under a real chip's rules, and the noise that has built up by then.

It runs the quantized graph in float, rounding every tensor, so what a vendor's own kernels add is not in it.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from npumake.graph.mblt import Mblt
from npumake.graph.model import Node, Tensor
from npumake.numerics import Array
from npumake.quantize.per_tensor.filters import as_given
from npumake.quantize.per_tensor.graph import Grid, PerTensorGraph
from npumake.quantize.per_tensor.rules import Wide
from npumake.quantize.per_tensor.sensitivity import output_parts_of
from npumake.quantize.per_tensor.simulate import Simulation, Stepper, with_constants
from npumake.quantize.per_tensor.writing import Design
from npumake.tune.analyze.effects import Effects
from npumake.tune.analyze.ranking import Findings, LayerFacts, Measured, NoiseCause, rank
from npumake.tune.analyze.steps import LayerGroup
from npumake.tune.samples import Inputs, bytes_alive

FLOAT_BITS = 32


class PerTensorExaminer:
    def __init__(self, mblt: Mblt, design: Design) -> None:
        self.mblt, self._design, self._model = mblt, design, design.model
        self.alive = 2 * bytes_alive(design.model.body.graph)
        self.has_wide_weights = design.model.rules.wide == Wide.FLOAT
        self.steps: Mapping[str, LayerGroup] = {}

    def examine(self, inputs: Inputs, threads: int) -> Findings:
        body, channels = self._model.body, self._model.channels
        ends = [each.name for each in output_parts_of(self.mblt.graph, self.mblt.body.nodes)]
        parts = {name: np.unique(channels.slots[name]) for name in ends if name in channels.slots}
        gains = np.zeros(len(channels.classes))
        for name, own in channels.own.items():
            gains[own] = body.profiles[name].gain
        effects = Effects(self.mblt, parts, inputs, threads)
        return rank(self._measure(inputs, threads), parts, np.tile(gains, (len(parts), 1)), effects)

    def _measure(self, inputs: Inputs, threads: int) -> Iterator[Measured]:
        body, written = self._model.body, self._design.written()
        in_float = Simulation(PerTensorGraph(body.graph, {}, {}, body.sources))
        exact, actual = (Stepper(each, inputs, threads) for each in (in_float, Simulation(written)))
        for tensor in (each for each in body.graph.inputs if each.name not in body.masks):
            given = [each[tensor.name] for each in inputs]
            yield self._compare(None, tensor, written.grids.get(tensor.name), given, given, given)
        floats, unrounded = iter(body.graph.nodes), dict[Node, list[Array]]()
        by_name = {node.name: node for node in body.graph.nodes if node.op != "Identity"}
        for node in written.graph.nodes:
            results = actual.exact(node)
            if source := by_name.get(node.name):
                while (passed := next(floats)) is not source:  # A rounding that changes nothing is not written.
                    exact.step(passed, exact.exact(passed))
                wanted = exact.exact(source)
                main = body.graph.parents(source)[0] if body.is_fused_clamp(source) else source
                if source in self._model.weights:
                    filters, bias = self._design.scaled_filters(source)
                    session = with_constants(written.graph, node, as_given(node, filters), bias)
                    unrounded[source] = [session.run(each)[node.output.name] for each in actual.tensors]
                if source.output.name in self._model.channels.own.keys() - body.masks:
                    made = [each[node.output.name] for each in results]
                    fine = unrounded.pop(main, made)
                    if main is not source and fine is not made:
                        fine = [in_float.exact(source, {main.output.name: each})[source.output.name] for each in fine]
                    reference, grid = [each[source.output.name] for each in wanted], written.grids.get(node.output.name)
                    yield self._compare(main, source.output, grid, reference, fine, made)
                exact.step(source, wanted)
            actual.step(node, results)

    def _compare(
        self,
        node: Node | None,
        tensor: Tensor,
        own: Grid | None,
        exact: Sequence[Array],
        fine: Sequence[Array],
        made: Sequence[Array],
    ) -> Measured:
        """Compare a tensor in the float model, from unrounded weights, and as made. The last two have its factors."""
        model, design, group = self._model, self._design, self._model.group_of[tensor.name]
        is_wide = all(part in design.wide for part in (group, *group.readers))
        grid = own if is_wide or (own and own.bits == 8) else model.grid(group, design.scaling, False)
        slots, profile = model.channels.own[tensor.name], model.body.profiles[tensor.name]
        factors = design.scaling.factors[model.channels.slots[tensor.name]].astype(np.float32)
        others = tuple(axis for axis in range(len(tensor.shape)) if axis != profile.axis or len(slots) == 1)
        sums, disturbed = np.zeros((6, len(slots))), []
        for wanted, unrounded, result in zip(exact, fine, made, strict=True):
            stored = grid.rounded(result) if grid else result
            clips, error = np.abs(stored - result) > (grid.scale if grid else 0), (stored - result) / factors
            terms = (
                clips,
                wanted,
                stored / factors - wanted,
                error * ~clips,
                error * clips,
                (result - unrounded) / factors,
            )
            sums += [
                np.square(np.nan_to_num(each, posinf=0, neginf=0), dtype=np.float64).sum(others).ravel()
                for each in terms
            ]
            disturbed.append(np.asarray(wanted + (stored - unrounded) / factors, np.float32))
        name, known = self._source_name(node, tensor)
        bits = FLOAT_BITS if own is None else design.weight_bits.get(node.name) if node else None
        facts = LayerFacts(
            name=model.body.sources[node.name] if node else name,
            kind=node.op.upper() if node else "INPUT",
            table=None,
            activation_bits=grid.bits if grid else FLOAT_BITS,
            weight_bits=bits if node in model.weights else None,
            dead_channels=int((~profile.slots.peak.any(0)).sum()),
        )
        added = np.zeros((len(NoiseCause), len(slots)))
        added[:3] = sums[3:]
        count = np.full(len(slots), len(exact) * tensor.size / len(slots))
        shaped = [each.reshape(self.mblt.graph.tensors[name].shape) for each in disturbed] if known else []
        return Measured(name, facts, slots, count, sums[0], sums[1], sums[2], added, shaped)

    def _source_name(self, node: Node | None, tensor: Tensor) -> tuple[str, bool]:
        """What the source calls the tensor, and whether that has the same values. If not, it is its node's result."""
        body, known = self._model.body, self.mblt.graph.tensors
        for each in (tensor, *(reader.output for reader in body.graph.consumers[tensor] if reader.op == "Reshape")):
            if each.name in known:
                return each.name, True
        assert node is not None, "an input is the source's own"
        return next(each.output.name for each in self.mblt.body.nodes if each.name == body.sources[node.name]), False
