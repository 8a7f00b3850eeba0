"""Chooses which layers are wide, by trading predicted noise against estimated time.

A tensor is spared 8-bit rounding only if all that write it, store it and read it are wide, and every change of width
takes time. For a given price of time, the best choice is a minimum cut. Lowering the price step by step gives a
ladder of choices, from the quickest to the most accurate.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npumake.graph.model import Node
from npumake.lowering.registry import macs_of
from npumake.quantize.per_tensor.groups import Group
from npumake.quantize.per_tensor.rules import Speeds

Part = Node | Group
"""What has a width: a node that computes, or a group of tensors."""
QUIET, QUIET_ATTENTION = 1e-4, 1e-6
"""Predicted noise, as a share of the outputs' power, that is not worth taking away. The prediction is for a typical
sample, and on one where attention hangs in the balance, the same noise is magnified."""
QUIET_BESIDE_FLOAT = 1e-3
"""The same where wide layers are in float. That has no noise at all, and would otherwise take the whole model."""
_PRICE_STEP = 1.2
_LONGEST_STEP = 1.03
"""The ratio of two rungs' times, past which more rungs are tried between them."""
_ALL_COSTS = 1 << 22
_UNCUTTABLE = 1 << 28
"""SciPy's capacities are 32-bit integers."""


@dataclass(frozen=True)
class Rung:
    """One choice of the parts that are wide, with its estimated time and its predicted noise."""

    wide: frozenset[Part]
    time: float
    noise: float


@dataclass(frozen=True)
class Relief:
    """Noise that goes away if all of these parts are wide."""

    parts: frozenset[Part]
    noise: float


def node_time(node: Node, speeds: Speeds) -> float:
    is_depthwise = node.op == "Conv" and node.inputs[1].shape[1] == 1
    moved = sum(tensor.size for tensor in node.operands + node.outputs)
    return macs_of(node) / (speeds.depthwise_macs if is_depthwise else speeds.macs) + moved / speeds.elements


class Ladder:
    def __init__(self, groups: Sequence[Group], reliefs: Sequence[Relief], floor: float, speeds: Speeds) -> None:
        """`floor` is the noise that no width takes away."""
        self._reliefs, self._floor, self._slowdown = reliefs, floor, speeds.wide_slowdown
        self._times: dict[Part, float] = {}
        self._conversions: list[tuple[Part, Part, float]] = []
        for group in groups:
            moving = [node for node in group.inner if node.op not in ("Clip", "Flatten", "Relu", "Reshape")]
            self._times[group] = sum(node_time(node, speeds) for node in moving)
            self._times |= {node: node_time(node, speeds) for node in group.writers}
            for node in (*group.writers, *group.readers):
                size = sum(tensor.size for tensor in {*node.operands, *node.outputs} & {*group.tensors})
                self._conversions.append((node, group, 2 * size / speeds.elements))

    def rung(self, wide: Collection[Part]) -> Rung:
        time = sum(time * (self._slowdown if part in wide else 1) for part, time in self._times.items())
        time += sum(time for first, second, time in self._conversions if (first in wide) != (second in wide))
        noise = self._floor + sum(each.noise for each in self._reliefs if not each.parts.issubset(wide))
        return Rung(frozenset(wide), time + 1e-30, noise)

    def rungs(self, pinned: Mapping[Part, bool]) -> Iterator[Rung]:
        """Ever wider choices, from the narrowest. `pinned` says of some parts whether they must be wide, or narrow."""
        yield (last := self.rung(self._cut(pinned, np.inf)))
        price, lowest = 100 * last.noise / last.time, 1e-7 * last.noise / last.time
        while (price := price / _PRICE_STEP) > lowest and last.noise > self._floor * 1.001:
            if (wide := self._cut(pinned, price)) != last.wide:
                yield from self._between(last, higher := self.rung(wide))
                yield (last := higher)

    def _between(self, lower: Rung, higher: Rung) -> Iterator[Rung]:
        """A cut may take a long run of layers at once. These rungs take only its start, or its end."""
        new, steps = higher.wide - lower.wide, max(higher.time / lower.time, 1)
        added = [part for part in self._times if part in new]
        counts = np.linspace(0, len(added), int(np.log(steps) / np.log(_LONGEST_STEP)) + 2, dtype=int)[1:-1]
        partial = [self.rung(lower.wide.union(run[:count])) for run in (added, added[::-1]) for count in counts]
        for rung in sorted(partial, key=lambda each: each.time):
            if lower.time < rung.time < higher.time and rung.noise < lower.noise:
                yield (lower := rung)

    def _cut(self, pinned: Mapping[Part, bool], price: float) -> frozenset[Part]:
        """The wide parts with which the noise, plus `price` times the time, is least."""
        from scipy.sparse import csgraph, csr_array

        parts = list(self._times)
        number, source, sink = {part: index for index, part in enumerate(parts, 2)}, 0, 1
        costs = sum(self._times.values()) * self._slowdown + sum(time for *_, time in self._conversions)
        unit = _ALL_COSTS / (costs + 1e-30)
        arcs = [(number[part], sink, 1 + unit * time * (self._slowdown - 1)) for part, time in self._times.items()]
        for first, second, time in self._conversions:
            arcs += [(number[first], number[second], 1 + unit * time), (number[second], number[first], 1 + unit * time)]
        arcs += [
            (source, number[p], _UNCUTTABLE) if wide else (number[p], sink, _UNCUTTABLE) for p, wide in pinned.items()
        ]
        for index, relief in enumerate(self._reliefs, len(parts) + 2):
            arcs.append((source, index, min(unit * relief.noise / price, 2 * _ALL_COSTS)))
            arcs += [(index, each, _UNCUTTABLE) for each in sorted(number[part] for part in relief.parts)]
        tails, heads, capacities = np.array(arcs).astype(np.int32).T
        size = len(parts) + len(self._reliefs) + 2
        network = csr_array((capacities, (tails, heads)), shape=(size, size))
        residual = (network - csgraph.maximum_flow(network, source, sink).flow) > 0
        reached = csgraph.breadth_first_order(residual, source, return_predecessors=False)
        return frozenset(parts[index - 2] for index in reached.tolist() if 2 <= index < len(parts) + 2)
