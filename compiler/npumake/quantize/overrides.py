"""Finds the stored tensors and the weights that a user's overrides name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from npumake.errors import ConfigError, suggestion, warn
from npumake.graph.interface import source_names
from npumake.graph.model import Graph, Node, Tensor
from npumake.lowering.network.layers import Network
from npumake.quantize.roles import layer_roles


@dataclass(frozen=True)
class Pins:
    """Bit widths that are given, not chosen. Later entries win."""

    tensors: dict[str, int] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    """By node."""


@dataclass(frozen=True)
class Overridable:
    """What a quantizer has on the NPU, by name."""

    weighted: Collection[str]
    """The nodes that have learnt weights."""
    stored: Collection[str]
    unstored: Collection[str]
    """The tensors that stay in an accumulator."""

    @classmethod
    def of(cls, network: Network) -> "Overridable":
        return cls({layer.node for layer in network.layers if layer.kernel.filters}, network.tensors, network.unstored)


def resolve_overrides(graph: Graph, on_npu: Overridable, overrides: Sequence[Mapping[str, Any]]) -> Pins:
    named: dict[str, list[Node | Tensor]] = {tensor.name: [tensor] for tensor in graph.inputs}
    for node, names in source_names(graph).items() if overrides else ():
        for name in names:
            named.setdefault(name, []).append(node)
    pins, problems, weighted = Pins(), [], on_npu.weighted
    roles = layer_roles(graph) if any("role" in override for override in overrides) else {}
    for override in overrides:
        given = override.get("match", override.get("role"))
        for pattern in [given] if isinstance(given, str) else given:
            found: list[Node | Tensor]
            if "match" in override:
                names = [pattern] if pattern in named else [name for name in named if fnmatchcase(name, pattern)]
                found = [each for name in names for each in named[name]]
            elif not (found := [node for node in graph.nodes if node in roles[pattern] and node.name in weighted]):
                warn(f"quantization.overrides: no layer on the NPU has the role {pattern}, so that entry does nothing")
                continue
            tensors = [name for each in found for name in _stored(graph, on_npu, each)]
            nodes = [each.name for each in found if isinstance(each, Node) and each.name in weighted]
            for key, chosen, matched in (("activation", pins.tensors, tensors), ("weight", pins.weights, nodes)):
                if bits := override.get(f"{key}_bits"):
                    for name in matched:
                        chosen.pop(name, None)
                        chosen[name] = bits
                    if found and not matched:
                        problems.append(f'"{pattern}" matches no {key}s on the NPU\n  remove its {key}_bits')
            if not found:
                problems.append(f'"{pattern}" matches nothing in the model\n  {suggestion(pattern, named)}')
    if problems:
        raise ConfigError("\n".join(f"quantization.overrides: {problem}" for problem in problems))
    return pins


def _stored(graph: Graph, on_npu: Overridable, source: Node | Tensor) -> Iterator[str]:
    """The stored tensors that a node or tensor stands for.

    A result that stays in the accumulator stands for the next.
    """
    waiting = list(source.outputs) if isinstance(source, Node) else [source]
    while waiting:
        tensor = waiting.pop()
        if tensor.name in on_npu.stored:
            yield tensor.name
        elif tensor.name in on_npu.unstored:
            waiting += [each for node in graph.consumers[tensor] for each in node.outputs]
