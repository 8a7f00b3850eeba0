"""One streaming pass of the float model over the samples."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.parallel import ordered_map
from npumake.data.samples import Choice, Prepared, Reader, Sample, naming
from npumake.data.sequences import FloatCalls
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.graph.devices import calibration_provider
from npumake.graph.feedback import feedback_of
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import require_known_operators
from npumake.lowering.axes import channel_axes
from npumake.lowering.source_ranges import source_ranges
from npumake.partition.workload import NodeWork, measure_work, needs_a_run
from npumake.quantize.calibrate.derivable import derivable_tensors
from npumake.quantize.calibrate.from_scales import derived_statistics
from npumake.quantize.calibrate.observer import Observer, over_steps
from npumake.quantize.calibrate.sanity import SanityCheck
from npumake.quantize.calibrate.shards import ShardCache, Sharder, reuse
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.calibrate.stretches import Stretches
from npumake.quantize.calibrate.tally import Tally
from npumake.quantize.calibrate.unfed_state import ConstantInputs, require_sequences

SAMPLES_TRACED = 8


def collect(
    graph: Graph, settings: Settings, data: Data | None, hold_out: bool, threads: int, cache: ShardCache | None
) -> Statistics:
    """Gathers the graph's statistics: from the samples, or from its own scales if it is quantized throughout."""
    require_known_operators(graph)
    ranges = source_ranges(graph)
    if ranges and not ranges.shortfall:
        if data is not None:
            use = "; samples held out from them still serve for the evaluation" if hold_out else ""
            warn(f"the calibration data were not used: the model is already quantized, and keeps its own scales{use}")
        pixels = Reader(graph, settings).pixels if settings.fuses else {}
        return replace(derived_statistics(ranges.intervals), pixels=pixels, work=_work(graph, settings, data))
    partly = f"the model is only partly quantized: {ranges.shortfall}" if ranges else None
    if data is None:
        raise ConfigError(
            f"no calibration data were given, and {partly or 'the model has float activations'}\n"
            "  name a folder of samples:  --calib-data-path FOLDER  or, in a manifest,  calibration: {data: FOLDER}"
        )
    if partly:
        warn(f"{partly}\n  it keeps the scales that it has; the samples and the quantization settings decide the rest")
    return replace(_observe(graph, settings, data, hold_out, threads, cache), work=_work(graph, settings, data))


def _work(graph: Graph, settings: Settings, data: Data | None) -> dict[str, NodeWork]:
    """Count the nodes whose work only a run can tell, on a few representative samples."""
    if data is None or not needs_a_run(graph):
        return {}
    reader = Reader(graph, settings)
    choice = reader.choose(data)
    calls = FloatCalls(graph, reader).spread_over(choice.at(choice.order[:SAMPLES_TRACED]), SAMPLES_TRACED)
    samples = [call.tensors for _, call in calls]
    try:
        return measure_work(graph, samples)
    except NpumakeError as error:  # The figures that need it are then unknown.
        warn(f"the model's MACs could not be counted on the calibration samples: {error}")
        return {}


def _observe(
    graph: Graph, settings: Settings, data: Data, hold_out: bool, threads: int, cache: ShardCache | None
) -> Statistics:
    """Runs the float model on the samples. Those that are held out are checked and digested, but not observed."""
    axes, reader = channel_axes(graph), Reader(graph, settings)
    choice = reader.choose(data)
    held = choice.held_out if hold_out else 0
    places, used = _by_file(choice, choice.order[held:]) + sorted(choice.order[:held]), len(choice.order) - held
    samples = [choice.samples[place] for place in places]
    require_sequences(graph, samples[:used])
    named = {*settings.body.inputs, *settings.body.outputs}
    passing = {tensor for tensor in derivable_tensors(graph, axes) if tensor.name not in named}
    floats = [t for t in (*graph.inputs, *graph.producer) if t.size and t.dtype == np.float32 and t not in passing]
    stand_ins = {t: t if (other := _stand_in(graph, t, named)) in passing else other for t in floats}
    watched = {t: axes[t] for t in floats if stand_ins[t] is t}
    observer = Observer(watched)

    def identified(sample: Sample) -> tuple[Prepared | None, str]:
        """Digest the sample. A single call is kept, and a sequence, which may not fit in memory, is read again."""
        digest = hashlib.sha256()
        for prepared in reader.steps(sample):
            for each in reader.inputs:
                digest.update(prepared.tensors[each.name].tobytes())
        return None if feedback_of(graph) or sample.steps > 1 else prepared, digest.hexdigest()

    total, numbers = Tally.empty(observer.channels), list(range(used))
    if cache and (kept := cache.shards()):
        numbers = reuse(cache, kept, [name for _, name in ordered_map(identified, samples[:used], threads)], total)
    sharder, provider = Sharder(numbers, total, cache), calibration_provider(settings.device)
    # One thread runs one sample, so the count of threads changes no bit.
    stretches = Stretches(graph, watched, provider, threads) if numbers else None

    calls = FloatCalls(graph, reader)

    def observe(number: int) -> tuple[Prepared | None, str]:
        prepared, name = identified(sample := samples[number])
        if stretches and sharder.wants(number):
            steps = enumerate([prepared] if prepared else calls.of(sample), int(name[:15], 16))
            with naming(sample):
                glances = (observer.glance(stretches.run(step.tensors), seed) for seed, step in steps)
                glance = over_steps(glances, sample.steps)
            sharder.add(number, name, glance)
        return prepared, name

    names, sanity, constants = dict[int, str](), SanityCheck(settings.preprocessing), ConstantInputs(graph)
    with threadpool_limits(1):
        for number, (prepared, name) in enumerate(ordered_map(observe, range(len(samples)), threads)):
            names[places[number]] = name
            for step in () if number >= used else [prepared] if prepared else reader.steps(samples[number]):
                sanity.add(step)
                constants.add(step.tensors)
    constants.refuse()
    sanity.report(also_evaluated=hold_out)
    seen, digest = total.observed(observer), hashlib.sha256("".join(names[n] for n in sorted(names)).encode())
    return Statistics({t.name: seen[stand_ins[t].name] for t in floats}, used, digest.hexdigest(), reader.pixels)


def _by_file(choice: Choice, places: Sequence[int]) -> list[int]:
    """Bring each file's samples together, so that it is opened once, and otherwise keep the order of choice.

    In that order the samples that new data would displace, or move to the held-out tenth, share a few shards.
    """
    files: dict[Path, list[int]] = defaultdict(list)
    for place in places:
        files[choice.samples[place].file].append(place)
    return [place for each in files.values() for place in each]


def _stand_in(graph: Graph, tensor: Tensor, named: Collection[str]) -> Tensor:
    """The tensor to observe for `tensor`: a Relu's output if only that reads it, so that onnxruntime can fuse them."""
    readers = graph.consumers[tensor]
    hidden = tensor in graph.producer and tensor not in graph.outputs and tensor.name not in named
    if hidden and len(readers) == 1 and readers[0].op == "Relu" and graph.producer[tensor].op in ("Conv", "Add"):
        return readers[0].output
    return tensor
