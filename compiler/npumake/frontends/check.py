"""Checks an imported graph numerically against its source."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from npumake.errors import CompilerError, NpumakeError, listing
from npumake.frontends.converted import Reference
from npumake.frontends.framework_errors import reported
from npumake.frontends.quiet import quiet
from npumake.graph.model import Graph, Node, Tensor
from npumake.graph.passes.constants import RANDOM
from npumake.graph.session import Session
from npumake.numerics import Array, sqnr_db

TRIES = 3
MOST_PROBES = 64
SIGMOID_ERROR = 1e-6
"""onnxruntime's sigmoid is this near to the truth, however small that is."""
EVEN_MAP = 100
"""The ratio of a map's mean to its deviation, from which float32 may lose 60 dB's worth of digits in a norm."""
_MAP_NORMS = ("GroupNormalization", "InstanceNormalization", "MeanVarianceNormalization")
_MOVES = ("Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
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


def check_import(
    source: Graph, imported: Graph, least_db: float, threads: int, examples: Mapping[str, Array] | None = None
) -> None:
    feeds = _probe(imported.inputs, examples or {})
    if any(node.op in ("If", "Loop") for node in source.nodes) and not all(t.is_float for t in source.inputs):
        feeds = _accepted_feeds(source, feeds)
    wrong = _differences(source, imported, [tensor.name for tensor in imported.outputs], feeds, least_db, threads)
    jumps = [node for node in imported.nodes if node.op in _DISCONTINUOUS]
    cancelling = _cancelling_norms(source, feeds) if wrong else []
    if wrong and (jumps or cancelling):
        after = source.descendants(cancelling)
        skipped = {tensor.name for node in after for tensor in node.outputs}
        after = (
            imported.descendants([*jumps, *(node for node in imported.nodes if node.output.name in skipped)]) | after
        )
        skipped = {tensor.name for node in after for tensor in node.outputs}
        names = {t.name for node in after for t in node.operands} | {tensor.name for tensor in imported.outputs}
        names &= {t.name for t in imported.producer} & source.tensors.keys()
        wrong = _differences(source, imported, sorted(names - skipped), feeds, least_db, threads)
    if wrong:
        raise CompilerError(f"the imported graph does not compute what its source does: {listing(wrong)}")


def _cancelling_norms(source: Graph, feeds: Mapping[str, Array]) -> list[Node]:
    """Find the norms that see a nearly even map. The source's own result is then mostly its rounding error."""
    norms = [node for node in source.nodes if node.op in _MAP_NORMS and not node.inputs[0].is_constant]
    maps = [*dict.fromkeys(node.inputs[0] for node in norms)]
    seen = Session(source.exposing(maps), optimize=False).run(feeds) if maps else {}
    rows = {name: x.reshape(*x.shape[:2], -1).astype(np.float64) for name, x in seen.items()}
    even = {name for name, x in rows.items() if (np.abs(x.mean(-1)) > EVEN_MAP * x.std(-1)).any()}
    return [node for node in norms if node.inputs[0].name in even]


def check_reference(
    reference: Reference, source: Graph, imported: Graph, fixed: Mapping[str, Array], least_db: float, threads: int
) -> None:
    """Check the import against the source's framework. A model that sorts or rounds gets several tries, for ties."""
    jumps = any(node.op in _DISCONTINUOUS for node in imported.nodes)
    for seed in range(TRIES if jumps else 1):
        feeds = _probe(imported.inputs, reference.examples, seed, any_byte=True)
        with quiet(), reported(f"{reference.framework} cannot run the model", "check the inputs' shapes and types"):
            expected = {name: np.asarray(array) for name, array in reference.run({**feeds, **fixed}).items()}
        # Canonical passes keep the meaning of no names but the outputs'.
        graph = imported if expected.keys() <= {tensor.name for tensor in imported.outputs} else source
        if not expected or not expected.keys() <= graph.tensors.keys():
            raise CompilerError(f"the import lacks what {reference.framework} gives: {listing(expected)}")
        actual = Session(_with_outputs(graph, [*expected]), threads=threads, optimize=False).run(feeds)
        limits = min(least_db, reference.least_db), reference.steps
        compared = [n for n in expected if not _only_saturated(graph, n, expected[n], actual[n])]
        wrong = [f'"{n}" {how}' for n in compared if (how := _difference(expected[n], actual[n], *limits))]
        if not wrong:
            return
    raise NpumakeError(
        f"the import does not compute what {reference.framework} does: {listing(wrong)}\n"
        "  look for layers that are random or in training mode; if there are none, please report the model"
    )


def final_sigmoids(graph: Graph, tensor: Tensor) -> list[Node]:
    """Find the Sigmoid nodes whose results `tensor` holds."""
    node = graph.producer.get(tensor)
    if node and node.op in _MOVES:
        return [found for each in node.operands for found in final_sigmoids(graph, each)]
    return [node] if node and node.op == "Sigmoid" else []


def _only_saturated(graph: Graph, name: str, expected: Array, actual: Array) -> bool:
    """Whether the outputs differ only in saturated scores.

    A trained detector sees nothing in noise, so its scores are all about 0, and their ratios mean nothing.
    """
    if not final_sigmoids(graph, graph.tensors[name]) or expected.shape != actual.shape:
        return False
    return bool(np.abs(expected - actual).max(initial=0) < SIGMOID_ERROR)


def _probe(
    inputs: Sequence[Tensor], examples: Mapping[str, Array], seed: int = 0, any_byte: bool = False
) -> dict[str, Array]:
    """Make up an input for the check. Integers may be indices, sizes or masks, and 1 suits all three."""
    random, feeds = np.random.default_rng(seed), dict[str, Array]()
    for tensor in inputs:
        dtype = np.dtype(tensor.dtype)
        if tensor.name in examples:
            feeds[tensor.name] = examples[tensor.name]
        elif any_byte and dtype.kind in "iu" and dtype.itemsize == 1:
            feeds[tensor.name] = np.asarray(random.integers(0, 256, tensor.shape)).astype(dtype)
        else:
            feeds[tensor.name] = (random.random(tensor.shape) if dtype.kind == "f" else np.ones(tensor.shape)).astype(
                dtype
            )
    return feeds


def _accepted_feeds(source: Graph, feeds: dict[str, Array]) -> dict[str, Array]:
    """Finds integer inputs that the source's control flow accepts, among 0 and the source's own small constants."""
    switches = [tensor.name for tensor in source.inputs if not tensor.is_float and tensor.name in feeds]
    constants = (t.array for t in source.tensors.values() if t.is_constant and t.size == 1 and t.dtype == np.int64)
    values = dict.fromkeys([0, *(array.item() for array in constants)])
    groups = [*([name] for name in switches), switches] if len(switches) > 1 else [switches]
    others = (
        feeds | {name: np.full(feeds[name].shape, value).astype(feeds[name].dtype) for name in group}
        for value in values
        for group in groups
    )
    session = Session(source, optimize=False)
    for candidate in islice(chain([feeds], others), MOST_PROBES):
        with suppress(NpumakeError):
            session.run(candidate)
            return candidate
    raise NpumakeError(
        f"the import cannot be checked, since the model's control flow refuses made-up values of {listing(switches)}\n"
        f"  fix the input that chooses the branch:  inputs: {{{switches[0]}: {{value: N}}}}  "
        f"or  --input-value {switches[0]}=N"
    )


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


def _difference(expected: Array, actual: Array, least_db: float, steps: int = 0) -> str | None:
    if not isinstance(expected, np.ndarray):
        return None  # A sequence or a map, which only the CPU makes.
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    quantized = steps > 0 and expected.dtype.kind in "iu"
    if expected.dtype.kind != "f" and not quantized:
        return None if np.array_equal(expected, actual) else "has other values"
    finite = np.isfinite(expected)
    want, got = expected[finite].astype(np.float64), actual[finite].astype(np.float64)
    if quantized:
        if np.abs(want - got).max(initial=0) <= steps:
            return None
        want, got = want - want.mean(), got - want.mean()  # The zero point is no signal.
    db = sqnr_db(np.square(want).sum(), np.square(want - got).sum())
    return None if db >= least_db else f"agrees to only {db:.1f} dB"
