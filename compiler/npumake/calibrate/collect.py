"""One streaming pass of the float model over the samples."""

import hashlib
from collections.abc import Collection

import numpy as np

from npumake.calibrate.observer import Glance, Observer
from npumake.calibrate.sanity import SanityCheck
from npumake.config.data import Data
from npumake.config.settings import Settings
from npumake.data.parallel import ordered_map
from npumake.data.samples import Prepared, Reader, held_out
from npumake.errors import NpumakeError
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session, require_known_operators
from npumake.ops.axes import channel_axes
from npumake.qir.statistics import Statistics


def collect(graph: Graph, settings: Settings, data: Data, hold_out: bool, threads: int) -> Statistics:
    """Samples that are held out are checked and digested, but not observed."""
    require_known_operators(graph)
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
    return Statistics({t.name: seen[stand_ins[t]] for t in floats}, used, digest.hexdigest())


def _stand_in(graph: Graph, tensor: Tensor, named: Collection[str]) -> Tensor:
    """What only a Relu reads needs no more range than the Relu's output, and onnxruntime can fuse the two."""
    readers = graph.consumers[tensor]
    hidden = tensor in graph.producer and tensor not in graph.outputs and tensor.name not in named
    if hidden and len(readers) == 1 and readers[0].op == "Relu" and graph.producer[tensor].op in ("Conv", "Add"):
        return readers[0].output
    return tensor
