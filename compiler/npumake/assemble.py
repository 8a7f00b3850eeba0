"""Quantizes a body, generates its code, and joins it and the CPU segments into a package."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from npumake.codegen.dram import Layout, lay_out_constants
from npumake.codegen.generate import generate
from npumake.config.language import Decoder
from npumake.config.schemes import SCHEMES, Scheme, schemes_for
from npumake.config.settings import Quantization, Settings
from npumake.errors import NpumakeError, warn
from npumake.export.annotate import annotate
from npumake.graph.interface import fixed_inputs
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.isa.codec import decode
from npumake.ops.constraints import CONVERSIONS
from npumake.ops.lowering import lower_body
from npumake.ops.registry import macs_of
from npumake.ops.work import Workload, workload
from npumake.package.language_head import language_head
from npumake.package.mxq import Figures, Language, Package, Schedule, TensorType
from npumake.package.segment import cpu_segment
from npumake.partition.host_time import host_latency_ms
from npumake.partition.place import placed_again
from npumake.partition.steps import cache_length, placed_steps
from npumake.qir.program import Program
from npumake.qir.statistics import Statistics
from npumake.quantize.completion import completed
from npumake.quantize.plan import Plan
from npumake.quantize.quantizer import Quantized, Quantizer
from npumake.quantize.singularities import needs_of
from npumake.quantize.spending import default_plan
from npumake.quantize.tuning import Tuning
from npumake.sim.timing import estimate


def settled(mblt: Mblt, statistics: Statistics) -> Mblt:
    """Moves to the CPU the functions whose arguments have too wide a range, and the nodes that compute those.

    Where that would leave no body, or not the one that `compile.body` names, fewer of those go.
    """
    needs, body = needs_of(mblt, completed(statistics, mblt.graph)), {node.name for node in mblt.body.nodes}
    refusal = None
    nearer = needs.feeding_floats | needs.in_float
    for in_float in (needs.before_floats | nearer, nearer, needs.in_float):
        if body.isdisjoint(in_float):
            return mblt
        try:
            placed = placed_again(mblt, in_float)
        except NpumakeError as error:
            refusal = error
            continue
        first, reason = next((name, why) for name, why in (needs.in_float | in_float).items() if name in body)
        moved = len(body - {node.name for node in placed.body.nodes})
        warn(f'"{first}" stays in float, and {moved} node(s) in all leave the NPU: {reason.actual}\n  {reason.remedy}')
        return placed
    named = (f'\n  "{name}": {reason}' for name, reason in needs.in_float.items() if name in body)
    raise NpumakeError(
        f"the NPU would compute these nodes badly, and cannot do without them:{''.join(named)}"
    ) from refusal


def quantize(
    mblt: Mblt, statistics: Statistics, settings: Quantization, tuning: Tuning | None
) -> tuple[Quantizer, Quantized]:
    tuning = tuning or Tuning(settings)
    quantizer = Quantizer(mblt, statistics, tuning.settings)
    return quantizer, quantizer.quantized(chosen_plan(quantizer), tuning.weights)


def chosen_plan(quantizer: Quantizer) -> Plan:
    """The scales and bit widths that the settings give. How many bits can be afforded is for the code to say."""
    target = quantizer.mblt.target

    def cycles_of(plan: Plan) -> int:
        program = quantizer.unweighted(plan).program()
        binary = generate(program, lay_out_constants(program), target)
        return estimate(binary, decode(binary.code), target, SCHEMES["single"], 0).cycles

    return default_plan(quantizer.planner, quantizer.mixer, target, cycles_of)


def assemble(mblt: Mblt, quantized: Quantized, settings: Settings, provenance: Mapping[str, Any]) -> Package:
    decoder = Decoder.of(mblt.graph.metadata)
    if decoder is None:
        return _package([mblt], [quantized], settings, provenance)
    steps = placed_steps(mblt, decoder, settings)
    networks = [quantized.on(lower_body(step, like=mblt.graph)) for step in steps]
    package = _package(steps, networks, settings, provenance)
    assert package.head, "the embedding is looked up on the CPU"
    language = Language(decoder.text, cache_length(decoder, settings), steps[0].graph.inputs[0].shape[1])
    inputs = tuple(
        each for each, tensor in zip(package.inputs, steps[0].graph.inputs, strict=True) if not tensor.is_float
    )
    return replace(package, inputs=inputs, head=language_head(package.head), language=language)


def _package(
    steps: Sequence[Mblt], networks: Sequence[Quantized], settings: Settings, provenance: Mapping[str, Any]
) -> Package:
    """There is one step or, for a language model, the prefill and the decode."""
    mblt, quantized, programs = steps[0], networks[0], [each.program() for each in networks]
    graph, dram, schedules = mblt.graph, lay_out_constants(*programs), {}
    # The host converts at the body's ports anyway, so integer inputs and outputs need no offload.
    whole = mblt.cpu_offload or all(node.op in CONVERSIONS for node in set(graph.nodes) - set(mblt.body.nodes))
    workloads = [workload(step.graph, quantized.statistics.work) for step in steps]
    for scheme in schemes_for(settings.scheme, mblt.target):
        first, *others = (_schedule(*each, dram, scheme) for each in zip(steps, workloads, programs, strict=True))
        schedules[scheme.name] = replace(first, decode=others[0] if others else None)
    weights = {
        layer: dram.region(primitive.operands["w"])
        for layer, primitive in zip(quantized.network.layers, programs[0].primitives, strict=True)
        if layer.kernel.filters
    }
    inputs, pixels = graph.inputs if whole else mblt.body.inputs, quantized.statistics.pixels
    left_out = {} if mblt.cpu_offload else {"lacks_cpu_head": not set(inputs) <= set(graph.inputs)}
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
        provenance={**provenance, **left_out},
        pixel_inputs={each.name: pixels[each.name] for each in inputs if each.name in pixels},
    )


def _schedule(mblt: Mblt, counted: Workload, program: Program, constants: Layout, scheme: Scheme) -> Schedule:
    binary = generate(program, constants, mblt.target, scheme.cores)
    timing = estimate(binary, decode(binary.code), mblt.target, scheme, sum(map(macs_of, mblt.body.nodes)))
    host_ms = host_latency_ms(mblt, counted)
    figures = Figures(
        macs=counted.macs(mblt.graph.nodes),
        npu_mac_share=counted.npu_mac_share(mblt),
        latency_ms=None if host_ms is None else timing.npu_latency_ms + scheme.batch * host_ms,
        unknown_reason=counted.unknown_reason,
        **asdict(timing),
    )
    return Schedule(binary, figures)


def _types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(t.name, None if t.dtype is None else t.dtype.name, None if t.dims is None else list(t.dims))
        for t in tensors
    )
