"""Measures the noise that each step of the network adds, and the noise that has built up by then.

The quantized network and the float model advance together. Each step's float nodes run twice in onnxruntime. On the
float model's tensors they give the reference for the accumulated noise. On the quantized network's tensors they give
what a faultless step would have written, so the difference from that is the step's own noise.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npumake import numerics
from npumake.data.parallel import ordered_map
from npumake.graph.session import Session
from npumake.lowering.network.layers import Layer, Value
from npumake.numerics import Array
from npumake.quantize.importance import importance_of, output_parts
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized, Quantizer
from npumake.quantize.slots import mask_slots
from npumake.tune.analyze.effects import Effects
from npumake.tune.analyze.ranking import Findings, LayerFacts, Measured, NoiseCause, rank
from npumake.tune.analyze.steps import LayerGroup, is_steep, steps_of
from npumake.tune.layerwise import LayerwiseRun, most_alive
from npumake.tune.samples import Inputs


@dataclass(frozen=True)
class _Versions:
    """One tensor of one sample, as computed in several ways."""

    exact: Array
    """By the float model."""
    actual: Array
    """By the quantized network."""
    alone: Array
    """By the step's float nodes, from the quantized network's inputs."""
    fine_weights: Array | None = None
    """By the quantized step with 16-bit weights, where its weights have to be told from its table."""
    rounded_inputs: Array | None = None
    """By the float nodes from the float model's inputs, rounded, where the step has a steep function."""


class NativeExaminer:
    has_wide_weights = True

    def __init__(self, quantizer: Quantizer, quantized: Quantized) -> None:
        self.mblt, self._quantizer, self._quantized = quantizer.mblt, quantizer, quantized
        self.alive = 2 * most_alive(quantized.network)
        self.steps = {step.output.name: step for step in steps_of(self.mblt, quantized.network)}

    def examine(self, inputs: Inputs, threads: int) -> Findings:
        network, slots, statistics = self._quantized.network, self._quantized.plan.slots, self._quantized.statistics
        parts = output_parts(network, slots)
        reach = np.array([importance_of(network, slots, statistics, [part]).slots for part in parts.values()])
        measuring = _measure_layers(self._quantizer, self._quantized, [*self.steps.values()], inputs, threads)
        effects = Effects(self.mblt, parts, inputs, threads)
        return rank(measuring, parts, reach.reshape(len(parts), network.slot_count), effects)


def _measure_layers(
    quantizer: Quantizer,
    quantized: Quantized,
    steps: Sequence[LayerGroup],
    inputs: Sequence[Mapping[str, Array]],
    threads: int,
) -> Iterator[Measured]:
    """Measure the body's inputs, and then each step. `inputs` has what the body reads, for each sample."""
    network, ending = quantized.network, defaultdict[Layer, list[LayerGroup]](list)
    for step in steps:
        ending[step.last].append(step)
    meter = _Meter(quantizer, quantized, steps, inputs, threads)
    yield from meter.measure_inputs()
    for layer in network.layers:
        meter.run(layer)
        for step in ending[layer]:
            yield meter.measure(step)
        meter.release(layer)


class _Meter:
    """Holds, for every sample, the float and the quantized values of the tensors that later steps still read."""

    def __init__(
        self,
        quantizer: Quantizer,
        quantized: Quantized,
        steps: Sequence[LayerGroup],
        inputs: Sequence[Mapping[str, Array]],
        threads: int,
    ) -> None:
        self._graph, self._quantized, self._threads = quantizer.mblt.graph, quantized, threads
        self._plan, self._values = quantized.plan, quantized.network.tensors
        precision = replace(self._plan.precision, weight_bits=dict.fromkeys(self._plan.precision.weight_bits, 16))
        self._run = LayerwiseRun(quantizer, self._plan, inputs, threads)
        self._fine_run = LayerwiseRun(quantizer, replace(self._plan, precision=precision), inputs, threads)
        self._with_fine_weights = {layer for step in steps if _has_weights_and_table(step) for layer in step.layers}
        self._exact, self._actual = [dict(each) for each in inputs], [dict(each) for each in inputs]
        self._readers = Counter(tensor.name for step in steps for tensor in step.inputs)

    def measure_inputs(self) -> Iterator[Measured]:
        """An attention mask is meant to clip, so it is not measured, and the float nodes read it as it came."""
        masks = mask_slots(self._quantized.network)
        for name, value in self._quantized.network.inputs.items():
            if not masks[value.slots].any():
                results = []
                for sample, (exact, actual) in enumerate(zip(self._exact, self._actual, strict=True)):
                    actual[name] = self._run.tensor(value, sample)
                    versions = _Versions(exact[name], actual[name], exact[name])
                    results.append(_compare(versions, value, self._plan, NoiseCause.ROUNDING))
                yield self._measured(name, None, results)

    def run(self, layer: Layer) -> None:
        self._run.step(layer, self._quantized.weights.get(layer))
        if layer in self._with_fine_weights:
            for operand in list(layer.operands())[:-1]:
                for sample in range(len(self._exact)):
                    self._fine_run.write(operand, sample, self._run.read(operand, sample))
            self._fine_run.step(layer, self._fine_run.plan.rounded(layer))

    def release(self, layer: Layer) -> None:
        self._run.release(layer)
        self._fine_run.release(layer)

    def measure(self, step: LayerGroup) -> Measured:
        name, table, reads = step.output.name, step.table, [tensor.name for tensor in step.inputs]
        value, session = self._values[name], Session(self._graph.extract(step.nodes, step.inputs, [step.output]))
        rest = NoiseCause.WEIGHTS if step.main.kernel.filters else NoiseCause.TABLE if table else NoiseCause.ARITHMETIC

        def measure_sample(sample: int) -> tuple[Array, Array]:
            exact, actual = self._exact[sample], self._actual[sample]
            exact[name], actual[name] = session.run(exact)[name], self._run.tensor(value, sample)
            fine = self._fine_run.tensor(value, sample) if step.main in self._with_fine_weights else None
            rounded = None
            if table and is_steep(table):
                rounded = session.run({each: self._on_grid(each, exact[each]) for each in reads})[name]
            versions = _Versions(exact[name], actual[name], session.run(actual)[name], fine, rounded)
            return _compare(versions, value, self._plan, rest)

        results = list(ordered_map(measure_sample, range(len(self._exact)), self._threads))
        self._readers.subtract(reads)
        for finished in (each for each in (*reads, name) if not self._readers[each]):
            for tensors in (*self._exact, *self._actual):
                del tensors[finished]
        return self._measured(name, step, results)

    def _on_grid(self, name: str, real: Array) -> Array:
        """Round to the tensor's scales, without clipping."""
        scale = self._plan.scale[self._values[name].slots]
        return np.asarray(np.rint(real / scale) * scale, real.dtype)

    def _measured(self, name: str, step: LayerGroup | None, results: Sequence[tuple[Array, Array]]) -> Measured:
        sums, disturbed = zip(*results, strict=True)
        value, total = self._values[name], np.sum(sums, axis=0)
        count, saturated, signal, accumulated = total[:4]
        plan, slots = self._plan, value.slots.ravel()
        facts = LayerFacts(
            name=step.main.node if step else name,
            kind=step.main.kernel.kind.value if step else "INPUT",
            table=step.table if step else None,
            activation_bits=plan.bits[value.view.buffer],
            weight_bits=plan.precision.weight_bits[step.main] if step and step.main.kernel.filters else None,
            dead_channels=int((~plan.slots.peak[:, np.unique(slots)].any(0)).sum()),
        )
        return Measured(name, facts, slots, count, saturated, signal, accumulated, total[4:], disturbed)


def _has_weights_and_table(step: LayerGroup) -> bool:
    """Whether every layer has both, and together they write the step's output with no copy after them."""
    return step.last in step.layers and all(each.kernel.filters and each.activation.function for each in step.layers)


def _compare(versions: _Versions, value: Value, plan: Plan, rest: NoiseCause) -> tuple[Array, Array]:
    """Return one sample's sums and its disturbed tensor, as `Measured` has them.

    Noise that storing the output does not explain is put down to the cause `rest`.
    """
    axes = tuple(axis for axis, size in enumerate(value.slots.shape) if size == 1)

    def total(values: Array) -> Array:
        return np.ravel(np.sum(values, axes, dtype=np.float64))

    def squares(values: Array) -> Array:
        return total(np.square(values, dtype=np.float64))

    scale, zero_point = plan.scale[value.slots], (plan.zero_point + plan.kept.fraction)[value.slots]
    low, high = ((end - zero_point) * scale for end in numerics.integer_range(plan.bits[value.view.buffer]))
    actual = versions.actual
    exact = np.where(np.isfinite(versions.exact), versions.exact, actual)  # What is not finite in float does not count.
    alone = np.where(np.isfinite(versions.alone), versions.alone, exact)
    clips = (alone < low - scale) | (alone > high + scale)
    if versions.rounded_inputs is not None:
        # A steep function of an input that was rounded to 0 leaves any range. That is no fault of the range.
        alone = np.where(clips & (exact >= low) & (exact <= high), exact, alone)
        clips = (alone < low - scale) | (alone > high + scale)

    def unclipped_noise(result: Array) -> Array:
        return squares(np.where(clips, 0, result - alone))

    own, added = unclipped_noise(actual), {cause: np.zeros(value.slots.size) for cause in NoiseCause}
    added[NoiseCause.CLIPPING] = squares(np.where(clips, actual - alone, 0))
    added[NoiseCause.ROUNDING] = np.minimum(
        unclipped_noise((np.rint(alone / scale + zero_point) - zero_point) * scale), own
    )
    unexplained = own - added[NoiseCause.ROUNDING]
    if versions.fine_weights is not None:
        added[NoiseCause.TABLE] = np.clip(
            unclipped_noise(versions.fine_weights) - added[NoiseCause.ROUNDING], 0, unexplained
        )
        unexplained = unexplained - added[NoiseCause.TABLE]
    added[rest] += unexplained
    error = actual - alone
    if versions.rounded_inputs is not None:
        magnified = np.where(np.isnan(versions.rounded_inputs), exact, versions.rounded_inputs)
        magnified = np.clip(magnified, low, high) - np.clip(exact, low, high)
        added[NoiseCause.TABLE] += squares(magnified)
        error = error + magnified
    count = np.full(value.slots.size, actual.size / value.slots.size)
    sums = np.array([count, total(clips), squares(exact), squares(actual - exact), *added.values()])
    # The disturbed tensor keeps to the stored range, since a Log that follows would not survive a negative value.
    return sums, np.asarray(np.clip(exact + error, np.minimum(low, exact), np.maximum(high, exact)), actual.dtype)
