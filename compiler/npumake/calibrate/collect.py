"""One streaming pass of the float model over the samples."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from npumake.calibrate.derive import derived_statistics
from npumake.calibrate.observer import Glance, Observer
from npumake.calibrate.sanity import SanityCheck
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.parallel import ordered_map
from npumake.data.samples import Prepared, Reader, held_out
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session, require_known_operators
from npumake.ops.axes import channel_axes
from npumake.ops.source_ranges import source_ranges
from npumake.qir.statistics import Statistics


def collect(graph: Graph, settings: Settings, data: Data | None, hold_out: bool, threads: int) -> Statistics:
    """Samples are read only where the model's own scales will not do."""
    require_known_operators(graph)
    ranges = source_ranges(graph)
    if ranges and not ranges.shortfall:
        if data is not None:
            use = "; samples held out from them still serve for the evaluation" if hold_out else ""
            warn(f"the calibration data were not used: the model is already quantized, and keeps its own scales{use}")
        pixels = Reader(graph, settings).pixels if settings.fuses else {}
        return replace(derived_statistics(ranges.intervals), pixels=pixels)
    partly = f"the model is only partly quantized: {ranges.shortfall}" if ranges else None
    if data is None:
        raise ConfigError(
            f"no calibration data were given, and {partly or 'the model has float activations'}\n"
            "  name a folder of samples:  --calib-data-path FOLDER  or, in a manifest,  calibration: {data: FOLDER}"
        )
    if partly:
        warn(f"{partly}\n  it keeps the scales that it has; the samples and the quantization settings decide the rest")
    return _observe(graph, settings, data, hold_out, threads)


def _observe(graph: Graph, settings: Settings, data: Data, hold_out: bool, threads: int) -> Statistics:
    """Samples that are held out are checked and digested, but not observed."""
    axes, reader = channel_axes(graph), Reader(graph, settings)
    samples = reader.samples(data)
    used = len(samples) - (held_out(len(samples)) if hold_out else 0)
    floats = [t for t in (*graph.inputs, *graph.producer) if t.size and t.dtype == np.float32]
    stand_ins = {t: _stand_in(graph, t, {*settings.body.inputs, *settings.body.outputs}) for t in floats}
    observers = {t: Observer(t.shape, axes[t]) for t in floats if stand_ins[t] is t}
    # One thread runs one sample, so the count of threads changes no bit.
    session = Session(graph.exposing([t for t in observers if t in graph.producer] or graph.outputs))

    def observe(number: int) -> tuple[Prepared, list[Glance]]:
        prepared = reader.prepare(samples[number])
        if number >= used:
            return prepared, []
        try:
            values = prepared.tensors | session.run(prepared.tensors)
        except NpumakeError as error:
            raise NpumakeError(f"{samples[number]}: {error}") from error
        return prepared, [observer.glance(values.pop(t.name), number) for t, observer in observers.items()]

    digest, sanity = hashlib.sha256(), SanityCheck(settings.preprocessing)
    for number, (prepared, glances) in enumerate(ordered_map(observe, range(len(samples)), threads)):
        for tensor in graph.inputs:
            digest.update(prepared.tensors[tensor.name].tobytes())
        if number < used:
            sanity.add(prepared)
        for observer, glance in zip(observers.values(), glances, strict=False):
            observer.add(glance)
    sanity.warn()
    seen = {tensor: observer.result() for tensor, observer in observers.items()}
    return Statistics({t.name: seen[stand_ins[t]] for t in floats}, used, digest.hexdigest(), reader.pixels)


def _stand_in(graph: Graph, tensor: Tensor, named: Collection[str]) -> Tensor:
    """What only a Relu reads needs no more range than the Relu's output, and onnxruntime can fuse the two."""
    readers = graph.consumers[tensor]
    hidden = tensor in graph.producer and tensor not in graph.outputs and tensor.name not in named
    if hidden and len(readers) == 1 and readers[0].op == "Relu" and graph.producer[tensor].op in ("Conv", "Add"):
        return readers[0].output
    return tensor
