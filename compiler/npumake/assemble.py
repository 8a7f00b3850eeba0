"""Generates a quantized body's code, and joins it and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from npumake.codegen.dram import lay_out_constants
from npumake.codegen.generate import generate
from npumake.config.schemes import schemes_for
from npumake.config.settings import Settings
from npumake.export.annotate import annotate
from npumake.graph.interface import fixed_inputs
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.isa.codec import decode
from npumake.ops.constraints import CONVERSIONS
from npumake.ops.registry import mac_share, macs_of
from npumake.package.mxq import Figures, Package, Schedule, TensorType
from npumake.package.segment import cpu_segment
from npumake.quantize.quantizer import Quantized
from npumake.sim.timing import estimate


def assemble(mblt: Mblt, quantized: Quantized, settings: Settings, provenance: Mapping[str, Any]) -> Package:
    graph, program = mblt.graph, quantized.program()
    # The host converts at the body's ports anyway, so integer inputs and outputs need no offload.
    whole = mblt.cpu_offload or all(node.op in CONVERSIONS for node in set(graph.nodes) - set(mblt.body.nodes))
    dram, schedules = lay_out_constants(program), {}
    for scheme in schemes_for(settings.scheme, mblt.target):
        binary = generate(program, dram, mblt.target, scheme.cores)
        timing = estimate(binary, decode(binary.code), mblt.target, scheme, sum(map(macs_of, mblt.body.nodes)))
        figures = Figures(macs=sum(map(macs_of, graph.nodes)), npu_mac_share=mac_share(mblt), **asdict(timing))
        schedules[scheme.name] = Schedule(binary, figures)
    weights = {
        layer: dram.region(primitive.operands["w"])
        for layer, primitive in zip(quantized.network.layers, program.primitives, strict=True)
        if layer.kernel.filters
    }
    inputs, pixels = graph.inputs if whole else mblt.body.inputs, quantized.statistics.pixels
    return Package(
        target=mblt.target,
        schedules=schedules,
        cpu_offload=mblt.cpu_offload,
        inputs=_types(inputs),
        outputs=_types(graph.outputs if whole else mblt.body.outputs),
        fixed_inputs=fixed_inputs(graph),
        preprocessing=settings.preprocessing,
        head=cpu_segment(mblt, "cpu_head") if whole else None,
        tail=cpu_segment(mblt, "cpu_tail") if whole else None,
        annotation=annotate(mblt, quantized, weights, settings.quantization.is_symmetric),
        provenance=provenance,
        pixel_inputs={each.name: pixels[each.name] for each in inputs if each.name in pixels},
    )


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
