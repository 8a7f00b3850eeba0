"""A language model's two entry points: its graph for a chunk of tokens and for one, each reading the KV cache."""

from dataclasses import replace

import onnx
from onnx import helper

from npumake.config.settings import Llm, Settings
from npumake.errors import ConfigError, NpumakeError, warn
from npumake.graph.entry_points import DECODE, PREFILL, KvCache
from npumake.graph.language import KEY_POSITIONS, MOST_POSITIONS, PAST, Decoder
from npumake.graph.mblt import Mblt, ReasonKind
from npumake.graph.model import Graph
from npumake.lowering.registry import macs_of
from npumake.partition.place import Constraints, place

TOKEN_AXIS = 2
"""Of the cached keys and values."""


def check_steps(mblt: Mblt, settings: Settings, constraints: Constraints) -> None:
    """Refuse a language model whose prefill or decode cannot be placed, before any time is spent on calibration."""
    if decoder := Decoder.of(mblt.graph.metadata):
        if not settings.cpu_offload:
            raise ConfigError("cpu_offload: a language model's package needs its embedding lookup\n  turn it on")
        if (asked := (settings.llm or Llm()).cache_length) > decoder.positions:
            limit = "npumake's limit of" if decoder.positions == MOST_POSITIONS else "the model's"
            warn(f"llm.cache_length: {asked} is shortened to {limit} {decoder.positions} positions")
        placed_steps(mblt, decoder, settings, constraints)


def check_changed_steps(mblt: Mblt, parsed: Llm | None, settings: Settings, constraints: Constraints) -> None:
    """Check llm settings that differ from those the MBLT was parsed with. Only the cache and the chunk may change."""
    old, new = (
        f"llm.passage_length {each.passage_length}" if each else "no llm settings" for each in (parsed, settings.llm)
    )
    if old != new:
        raise ConfigError(f"the MBLT was parsed with {old}, but is to be quantized with {new}\n  parse the model again")
    check_steps(mblt, settings, constraints)


def placed_steps(mblt: Mblt, decoder: Decoder, settings: Settings, constraints: Constraints) -> dict[str, Mblt]:
    """Place the prefill's graph and the decode's, each with the KV cache as its state."""
    llm, parsed_with = settings.llm or Llm(), Settings.from_data(mblt.settings)
    length, steps = min(llm.cache_length, decoder.positions), {}
    _require_whole(mblt, "choose a target with a multi-function unit, such as aries-rb or regulus-rb")
    for name, tokens in ((PREFILL, min(llm.prefill_chunk, length // 2)), (DECODE, 1)):
        step = place(_step(mblt.graph, decoder, tokens, length), mblt.target, parsed_with, constraints)
        _require_whole(step, f"lower llm.cache_length from {length}")
        cached = [tensor.name for tensor in step.graph.inputs if tensor.is_float]
        steps[name] = replace(step, state=(KvCache(cached, TOKEN_AXIS, length),))
    return steps


def _require_whole(mblt: Mblt, remedy: str) -> None:
    graph, body = mblt.graph, set(mblt.npu_nodes)
    needed = graph.descendants(node for node in graph.nodes if macs_of(node)) - body
    for node in (node for node in graph.nodes if node in needed):
        for reason in (each for each in mblt.placements[node].reasons if each.kind != ReasonKind.STRANDED):
            raise NpumakeError(
                f'with a KV cache every layer must run on the NPU, but on {mblt.target.name} "{node.name}" cannot: '
                f"{reason.rule}: {reason.actual}, and the limit is {reason.limit}\n  {remedy}"
            )


def _step(graph: Graph, decoder: Decoder, tokens: int, length: int) -> Graph:
    """Make the graph for `tokens` tokens, where each cached tensor is joined behind an input with the earlier ones."""
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    del proto.graph.value_info[:], proto.graph.node[:]
    for port in proto.graph.input:
        port.type.tensor_type.shape.dim[1].dim_value = tokens
    for port in proto.graph.output:
        port.type.tensor_type.ClearField("shape")
    axes = {KEY_POSITIONS: 0} | dict.fromkeys([*decoder.keys, *decoder.values], TOKEN_AXIS)
    for node in graph.nodes:
        (copy := proto.graph.node.add()).CopyFrom(node.proto)
        copy.input[:] = [f"all.{name}" if name in axes else name for name in copy.input]
        if (name := node.output.name) in axes:
            shape = [length - tokens if axis == axes[name] else size for axis, size in enumerate(node.output.shape)]
            kind = onnx.TensorProto.FLOAT if node.output.is_float else onnx.TensorProto.INT64
            proto.graph.input.append(helper.make_tensor_value_info(PAST + name, kind, shape))
            joined = helper.make_node(
                "Concat", [PAST + name, name], [f"all.{name}"], f"{node.name}/cache", axis=axes[name]
            )
            proto.graph.node.append(joined)
    return Graph(onnx.shape_inference.infer_shapes(proto, strict_mode=True), graph.weights)
