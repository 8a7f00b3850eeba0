"""Makes a native package under a symmetric profile.

The body is written as QDQ ONNX, and that is compiled as any already quantized model is. So the simulator measures the
very model that `export` gives. What the QDQ model leaves in float has 16 bits on the NPU.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npumake.config.settings import Quantization, Settings
from npumake.errors import collected_warnings, warn
from npumake.graph.entry_points import MAIN, Device
from npumake.graph.mblt import Mblt, Placement
from npumake.graph.model import Graph, Tensor
from npumake.graph.passes.canonical import canonicalize
from npumake.graph.passes.convert import freeze, thaw
from npumake.lowering.encodings import encodings
from npumake.lowering.intervals import Interval
from npumake.package.annotation import Annotation
from npumake.package.assemble import native_entry_point
from npumake.package.contents import Package
from npumake.package.outline import package_of
from npumake.package.stored_graph import StoredGraph
from npumake.quantize.calibrate.from_scales import derived_statistics
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.segments import segment_graphs
from npumake.quantize.per_tensor.writing import Design
from npumake.quantize.quantizer import Quantizer
from npumake.quantize.spending import default_plan
from npumake.toolchains.native.toolchain import NativeCode, NativeJob
from npumake.toolchains.qdq.pairs import paired
from npumake.toolchains.qdq.portable import with_pairs_after_concatenations, with_shielded_float_layers
from npumake.toolchains.qdq.style import QdqStyle
from npumake.toolchains.registry import toolchain_of

PLAIN_INT8 = QdqStyle(integer_biases=False)


def assemble_profiled(
    mblt: Mblt, design: Design, statistics: Statistics, settings: Settings, provenance: Mapping[str, Any]
) -> Package:
    for name in statistics.pixels:
        warn(
            f'the normalization of "{name}" is not fused: the profile has no zero points\n'
            "  the host normalizes uint8 pixels instead"
        )
    bodies = segment_graphs(design.written(), mblt)
    codes = [_compiled(body, mblt, design, settings.scheme) for body in bodies]
    exported = [_exported(body, number) for number, body in enumerate(bodies)]
    annotations = [Annotation(StoredGraph.of(each), {}, {}, only_8_bits=True) for each in exported]
    entry_points = {MAIN: native_entry_point(mblt, codes, 0, annotations, statistics)}
    return package_of(mblt, entry_points, statistics.pixels, settings, provenance)


def _exported(body: PerTensorGraph, number: int) -> Graph:
    """One segment as `export` gives it. Those after the first mark their inner names, which may have been used."""
    model = thaw(paired(with_pairs_after_concatenations(with_shielded_float_layers(body)), PLAIN_INT8))
    made = (value for node in model.graph for value in node.outputs if not value.is_graph_output())
    for value in [*model.graph.initializers.values(), *made] if number else ():
        value.name = f"{value.name}.segment{number + 1}"
    return freeze(model)


def _compiled(body: PerTensorGraph, mblt: Mblt, design: Design, scheme: str) -> NativeCode:
    canonicalize(model := thaw(paired(body, PLAIN_INT8)))
    graph = freeze(model)
    placements = dict.fromkeys(graph.nodes, Placement(0))
    placed = replace(mblt, graph=graph, entry_points={MAIN: [Device.NPU]}, placements=placements)
    with collected_warnings():  # They would be about a model that the user never saw.
        quantizer = Quantizer(placed, derived_statistics(_intervals(graph, design)), Quantization())
        quantized = quantizer.quantized(default_plan(quantizer, None))
    code: NativeCode = toolchain_of(mblt.target).emit(NativeJob({MAIN: quantized}, scheme))[0]
    return code


def _intervals(graph: Graph, design: Design) -> dict[Tensor, Interval]:
    """The range of every float tensor: its own grid's, or what the quantizer expects, or else that of its operands."""
    found = {tensor: Interval(*encoding.span) for tensor, encoding in encodings(graph).items()}
    for tensor in (*graph.inputs, *graph.producer):
        if tensor.dtype == np.float32 and tensor not in found:
            name = tensor.name.removesuffix(".written")
            if name in design.model.group_of:
                found[tensor] = Interval(*design.model.interval(name, design.scaling))
            else:
                ends = [end for each in graph.producer[tensor].operands if each in found for end in found[each][:2]]
                found[tensor] = Interval(min(ends, default=0), max(ends, default=0))
    return found
