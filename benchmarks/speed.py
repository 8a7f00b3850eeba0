"""Compile and simulation time beside onnxruntime, and how partitioning scales:  python benchmarks/speed.py [MODEL...]

The two tools take turns, and each figure is a median.
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import npumake
from npumake import api
from npumake.config.named import find
from npumake.config.settings import Settings
from npumake.config.target import read_target
from npumake.graph.model import Graph
from reference import MODELS
from running import TARGET, Bench, print_header, print_machine, print_row

ROUNDS = 3
INFERENCES = 10


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def beside_onnxruntime(bench: Bench) -> None:
    rounds = [(bench.npumake({})[1], bench.peer("onnxruntime")[1]) for _ in range(ROUNDS)]
    for what, field in (("compile, s", "seconds"), ("compile, peak GiB", "gib")):
        _print_pair(bench, what, *(median(getattr(each, field) for each in side) for side in zip(*rounds, strict=True)))

    samples = list(itertools.islice(bench.tensors(bench.model.evaluation), INFERENCES))
    options = ort.SessionOptions()
    options.intra_op_num_threads = api.all_cores()
    session, package = ort.InferenceSession(bench.model.file, options), npumake.load(bench.folder / "model.mxq")
    times: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for run, taken in zip((package.run, lambda sample: session.run(None, sample)), times, strict=True):
            taken += [1000 * seconds_of(run, sample) for sample in samples]
    _print_pair(bench, "one inference, ms", *map(median, times))


def _print_pair(bench: Bench, what: str, ours: float, theirs: float) -> None:
    print_row(bench.model.name, what, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


def residual_chain(count: int) -> Graph:
    """Blocks of Conv, Relu and Add. One Relu in ten is an operator that only the CPU has."""
    nodes, x = [], "x"
    for n in range(count // 3):
        nodes += [
            helper.make_node("Conv", [x, "w"], [f"c{n}"], f"conv{n}"),
            helper.make_node("Relu" if n % 10 else "Round", [f"c{n}"], [f"r{n}"], f"relu{n}"),
            helper.make_node("Add", [x, f"r{n}"], [x := f"a{n}"], f"add{n}"),
        ]
    first, last = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 8, 4, 4])] for name in ("x", x))
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(8, 8, 1, 1)).astype(np.float32), "w")
    graph = helper.make_graph(nodes, "chain", first, last, [weights])
    return Graph(
        onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])), {}
    )


def partition_scaling() -> None:
    target = read_target(find("target", TARGET))

    def partition(graph: Graph) -> None:
        api.report_partition(api.place(graph, target, Settings()))

    for count in (1000, 3000, 10000):
        graph = residual_chain(count)
        seconds = median(seconds_of(partition, graph) for _ in range(ROUNDS))
        print_row(f"{count:,}", f"{seconds:.2f}", f"{1e6 * seconds / count:.0f}")


def main(names: list[str]) -> None:
    print_machine()
    print_header("Model", "Measure", "npumake", "onnxruntime", "Ratio")
    for name in names or ["resnet50"]:
        with TemporaryDirectory() as folder:
            beside_onnxruntime(Bench(MODELS[name], Path(folder)))
    print_header("Nodes", "Placement and report, s", "µs a node")
    partition_scaling()


if __name__ == "__main__":
    main(sys.argv[1:])
