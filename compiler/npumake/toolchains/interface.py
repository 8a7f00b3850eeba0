"""What the compiler asks of a toolchain. From placement on, a stage asks through this, and never tests a name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from npumake.config.target import Target
from npumake.graph.entry_points import KvCache
from npumake.graph.mblt import Reason
from npumake.graph.model import Node
from npumake.lowering.constraints import Constraint, NpuLimits
from npumake.lowering.registry import Fusion, lowering_rejections
from npumake.numerics import Array
from npumake.quantize.spending import CycleModel

Job = TypeVar("Job")
Emitted = TypeVar("Emitted")


class Runner(Protocol):
    """Runs one NPU segment. Several threads may call it at once."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """From the real values of the segment's inputs to those of its outputs."""


@dataclass(frozen=True)
class CachedRunners:
    """What runs the programs of one text, with the KV cache that they share."""

    runners: Sequence[Runner]
    """One for each program. An input that the encoder gave is read again only if it is another array than before."""
    tensors: Sequence[Array]
    """Writable views of the cache's tensors, each with its tokens along the first axis."""


class Toolchain(ABC, Generic[Job, Emitted]):
    """A way from a model to the files that one family of chips or runtimes loads.

    Only `emit` has no default. By default the NPU takes all that the quantizer can lower, and nothing can time or run
    the result.
    """

    def limits(self, target: Target) -> NpuLimits:
        """The sizes that the target's NPU can take."""
        return NpuLimits()

    def constraints(self, target: Target) -> Mapping[str, Sequence[Constraint]]:
        """By operator, what the target asks beyond the lowering. They are asked only about a node that it takes."""
        return {}

    def rejections(self, node: Node, target: Target) -> list[Reason]:
        """Every reason why the target's NPU cannot run `node`. `npumake ops` lists the same limits and constraints."""
        limits, own = self.limits(target), self.constraints(target).get(node.op, ())
        return lowering_rejections(node, limits) or [reason for each in own if (reason := each.check(node, limits))]

    def fusion_rejections(self, fusion: Fusion, target: Target) -> list[Reason]:
        """Every reason why it cannot run these nodes as the one operation that they spell."""
        return []

    def speedup(self, target: Target) -> float:
        """Roughly how many times as fast as the host the NPU is. It decides whether a further segment saves time."""
        return 20

    def cycle_model(self, target: Target) -> CycleModel | None:
        """What wider operands cost. Without one, the quantizer widens only what it must."""
        return None

    @abstractmethod
    def emit(self, job: Job) -> Emitted:
        """Makes the toolchain's code or files, with its own account of them."""

    def runner(self, program: Any, target: Target, threads: int) -> Runner | None:
        """What runs an NPU segment that `emit` made, if the toolchain has anything that can."""
        return None

    def cached_runners(
        self, programs: Sequence[Any], cache: KvCache, target: Target, threads: int
    ) -> CachedRunners | None:
        """What runs a language model's NPU segments on a new, empty cache, if the toolchain has anything that can."""
        return None
