"""Runs a package that has a KV cache on embeddings, in place of token ids."""

import numpy as np

from npumake.errors import NpumakeError
from npumake.graph.embedded import lookup_of, starting_at
from npumake.graph.entry_points import PREFILL
from npumake.graph.language import DECODER_STATES, DECODER_TOKENS, TOKENS
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.package.segments import CpuSegment, PackageSegment
from npumake.runtime.context import TextContext
from npumake.runtime.executor import runner_of
from npumake.toolchains.interface import Runner


class EmbeddingInput:
    """Where embeddings enter a package: at its own input, or else just after its CPU head has looked tokens up."""

    def __init__(self, package: Package) -> None:
        prefill = package.entry_points[PREFILL]
        self.runners: dict[PackageSegment, Runner] = {}
        """For the segment that has the lookup, if any: a runner without it."""
        if own := next((each for each in prefill.inputs if each.name == DECODER_STATES), None):
            self.name, self.width = own.name, (own.shape or [0])[-1] or 0
            return
        head, tokens = prefill.segments[0], DECODER_TOKENS if package.has_encoder else TOKENS
        assert isinstance(head, CpuSegment), "only the CPU looks tokens up"
        rows, self.width = lookup_of(graph := head.graph(), tokens)
        self.name, self.runners[head] = rows.name, Session(starting_at(graph, rows, tokens))


class EmbeddingContext(TextContext):
    """One text's KV cache, to which embeddings are added."""

    def __init__(self, package: Package, entrance: EmbeddingInput, threads: int) -> None:
        stateless = [*package.cpu_segments, *(package.entry_point.npu_segments if package.has_encoder else ())]
        shared = {each: entrance.runners.get(each) or runner_of(package, each, threads) for each in stateless}
        super().__init__(package, shared, threads)
        self._entrance = entrance

    def feed_embeddings(self, rows: Array) -> Array:
        """Add [token, channel] embeddings, and give the logits after each token, as [token, vocabulary]."""
        if not np.isfinite(rows).all():
            raise NpumakeError("the embeddings hold NaN or infinity\n  give finite numbers")
        return self._extend(np.asarray(rows, np.float32))

    def _token_inputs(self, chunk: Array) -> dict[str, Array]:
        return {self._entrance.name: chunk}
