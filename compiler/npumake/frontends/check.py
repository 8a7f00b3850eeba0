"""Checks an imported graph numerically against its source."""

from collections.abc import Sequence

import numpy as np

from npumake.errors import CompilerError, NpumakeError, listing, warn
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session
from npumake.numerics import Array, sqnr_db
from npumake.passes.constants import RANDOM

# After these, a difference in the last bit may choose another result.
_DISCONTINUOUS = RANDOM | {
    *(
        "ArgMax",
        "ArgMin",
        "Cast",
        "Ceil",
        "DynamicQuantizeLinear",
        "Equal",
        "Floor",
        "Greater",
        "GreaterOrEqual",
    ),
    *(
        "Hardmax",
        "Less",
        "LessOrEqual",
        "Mod",
        "NonMaxSuppression",
        "NonZero",
        "QuantizeLinear",
        "Round",
        "Sign",
    ),
    *("ThresholdedRelu", "TopK"),
}


def check_import(source: Graph, imported: Graph, least_db: float, threads: int) -> None:
    feeds = _probe(imported.inputs)
    switched = any(node.op in ("If", "Loop") for node in source.nodes) and not all(t.is_float for t in source.inputs)
    if switched and not _runs(source, feeds):
        warn("the import was not checked numerically: the source's control flow refuses made-up inputs")
        return
    wrong = _differences(source, imported, [tensor.name for tensor in imported.outputs], feeds, least_db, threads)
    jumps = [node for node in imported.nodes if node.op in _DISCONTINUOUS]
    if wrong and jumps:
        after = imported.descendants(jumps)
        before = [t for node in after for t in node.operands] + list(imported.outputs)
        names = {t.name for t in before if t in imported.producer and imported.producer[t] not in after}
        wrong = _differences(source, imported, sorted(names & source.tensors.keys()), feeds, least_db, threads)
    if wrong:
        raise CompilerError(f"the imported graph does not compute what its source does: {listing(wrong)}")


def _probe(inputs: Sequence[Tensor]) -> dict[str, Array]:
    """Integers may be indices, sizes or masks, and 1 suits all three."""
    random = np.random.default_rng(0)
    return {
        t.name: (random.random(t.shape) if t.dtype and t.dtype.kind == "f" else np.ones(t.shape)).astype(t.dtype)
        for t in inputs
    }


def _runs(graph: Graph, feeds: dict[str, Array]) -> bool:
    session = Session(graph, optimize=False)
    try:
        session.run(feeds)
    except NpumakeError:
        return False
    return True


def _differences(
    source: Graph, imported: Graph, names: list[str], feeds: dict[str, Array], least_db: float, threads: int
) -> list[str]:
    if not names:
        return []
    expected, actual = (
        Session(_with_outputs(graph, names), threads=threads, optimize=False).run(feeds) for graph in (source, imported)
    )
    return [f'"{name}" {how}' for name in names if (how := _difference(expected[name], actual[name], least_db))]


def _with_outputs(graph: Graph, names: list[str]) -> Graph:
    tensors = tuple(graph.tensors[name] for name in names)
    return graph if tensors == graph.outputs else graph.exposing(tensors)


def _difference(expected: Array, actual: Array, least_db: float) -> str | None:
    if not isinstance(expected, np.ndarray):
        return None  # A sequence or a map, which only the CPU makes.
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(expected, actual) else "has other values"
    finite = np.isfinite(expected)
    want, got = expected[finite].astype(np.float64), actual[finite].astype(np.float64)
    db = sqnr_db(np.square(want).sum(), np.square(want - got).sum())
    return None if db >= least_db else f"agrees to only {db:.1f} dB"
