"""Compiling, rebuilding and simulating, beside onnxruntime and NNCF:  python benchmarks/speed.py [MODEL...]

The tools take turns, and each figure is the median of the rounds. NNCF, by far the slowest, runs once.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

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
from running import TARGET, Bench, Cost, cost_of, print_header, print_machine, print_row

COMPILED = ("resnet18", "resnet50", "yolox_nano_416", "vit_base", "distilbert_sst2")
PARTS = {
    "compile": COMPILED,
    "samples": ("resnet18",),
    "rebuild": COMPILED,
    "store": ("resnet50",),
    "simulate": ("resnet50", "yolox_nano_416", "vit_base"),
    "partition": (),
}
"""Each with the models that it takes where none is named."""
INFERENCES = 10
CPU = "cpu-int8"


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def medians(rounds: Iterable[Sequence[Cost]]) -> list[Cost]:
    return [Cost(median(c.seconds for c in side), median(c.gib for c in side)) for side in zip(*rounds, strict=True)]


def compiling(benches: Iterable[Bench], rounds: int, with_nncf: bool) -> None:
    print_header("Model", "Measure", TARGET, "Ratio", CPU, "Ratio", "onnxruntime", "Floor", "NNCF")
    for bench in benches:
        costs = medians(
            [bench.npumake({}, target=each)[1] for each in (CPU, TARGET)]
            + [bench.peer(each)[1] for each in ("onnxruntime", "floor")]
            for _ in range(rounds)
        )
        costs += [bench.peer("nncf")[1]] if with_nncf else []
        for label, field, digits in (("Time, s", "seconds", 1), ("Peak memory, GiB", "gib", 2)):
            cpu, ours, *peers = (getattr(each, field) for each in costs)
            beside = [cell for each in (ours, cpu) for cell in (f"{each:.{digits}f}", f"{each / peers[0]:.2f}")]
            print_row(bench.model.name, label, *beside, *(f"{each:.{digits}f}" for each in peers))


def with_more_samples(benches: Iterable[Bench], rounds: int) -> None:
    print_header("Model", "Samples", "Time, s", "Peak memory, GiB")
    for bench, count in itertools.product(benches, (100, 1000)):
        (cost,) = medians([bench.npumake({}, bench.more_samples(count))[1]] for _ in range(rounds))
        print_row(bench.model.name, f"{count:,}", f"{cost.seconds:.1f}", f"{cost.gib:.2f}")


def rebuilding(benches: Iterable[Bench], rounds: int) -> None:
    print_header("Model", "Cold, s", "A changed option, s", "One more target, s", "10 more samples, s", "Samples run")
    for bench in benches:
        results = [_builds(bench) for _ in range(rounds)]
        cold, *later = (each.seconds for each in medians(costs for costs, _ in results))
        shares = (f"{seconds:.1f} ({seconds / cold:.0%})" for seconds in later)
        print_row(bench.model.name, f"{cold:.1f}", *shares, results[0][1])


def _manifest(bench: Bench) -> dict[str, Any]:
    return {
        "model": str(bench.model.file),
        "targets": [TARGET],
        "calibration": {"data": str(bench.calibration)},
        "evaluation": {"data": str(bench.more_samples(10))},  # Never run, but without it samples would be held out.
        "compile": bench.config({}),
    }


def _builds(bench: Bench) -> tuple[list[Cost], str]:
    """Each later build differs from the cold one in one thing. Also gives how many samples the last one ran."""
    more = str(bench.more_samples(10))
    changes: list[dict[str, Any]] = [
        {},
        {"compile": bench.config({"range": "percentile"})},
        {"targets": [TARGET, "regulus-rb"]},
        {"calibration": {"data": [str(bench.calibration), more]}},
    ]
    with TemporaryDirectory() as name:
        folder, costs = Path(name), []
        for change in changes:
            (folder / "net.yaml").write_text(json.dumps(_manifest(bench) | change))
            costs.append(cost_of(["-m", "npumake", "build", "--until", "mxq"], folder))
        steps = json.loads((folder / "build/report.json").read_text())["steps"]
    reason = next(step["reason"] for step in steps if step["stage"] == "stats")
    return costs, reason.rpartition("; ")[2].removesuffix(" samples were run")


def storing(benches: Iterable[Bench], _: int) -> None:
    print_header("Model", "Its file, MB", "The store with MBLTs for 3 targets, MB", "With their packages too, MB")
    for bench in benches:
        with TemporaryDirectory() as name:
            folder, sizes = Path(name), [bench.model.file.stat().st_size]
            targets = {"targets": [TARGET, "regulus-rb", "regulus-ra"]}
            (folder / "net.yaml").write_text(json.dumps(_manifest(bench) | targets))
            for stage in ("mblt", "mxq"):
                cost_of(["-m", "npumake", "build", "--until", stage], folder)
                sizes.append(sum(file.stat().st_size for file in (folder / ".npumake").rglob("*") if file.is_file()))
        print_row(bench.model.name, *(f"{size / 1e6:.0f}" for size in sizes))


def simulating(benches: Iterable[Bench], rounds: int) -> None:
    print_header("Model", "Simulator, ms", "onnxruntime in float, ms", "Ratio")
    for bench in benches:
        ours, theirs = _inferences(bench, rounds)
        print_row(bench.model.name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")


def _inferences(bench: Bench, rounds: int) -> list[float]:
    """Both use all cores, and each has one run to warm up."""
    samples = list(itertools.islice(bench.tensors(bench.model.evaluation), INFERENCES))
    options, file = ort.SessionOptions(), bench.folder / "model.mxq"
    options.intra_op_num_threads = api.all_cores()
    package = npumake.load(file if file.exists() else bench.npumake({})[0])
    session = ort.InferenceSession(bench.model.file, options)
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for run, taken in zip((package.run, lambda sample: session.run(None, sample)), times, strict=True):
            taken += [1000 * seconds_of(run, sample) for sample in [samples[0], *samples]][1:]
    return [*map(median, times)]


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


def partition_scaling(rounds: int) -> None:
    target = read_target(find("target", TARGET))

    def partition(graph: Graph) -> None:
        api.report_partition(api.place(graph, target, Settings()))

    print_header("Nodes", "Placement and report, s", "µs a node")
    for count in (1000, 3000, 10000):
        graph = residual_chain(count)
        seconds = median(seconds_of(partition, graph) for _ in range(rounds))
        print_row(f"{count:,}", f"{seconds:.2f}", f"{1e6 * seconds / count:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of: {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--part", action="append", choices=PARTS, help="can be repeated; by default, all")
    parser.add_argument("--no-nncf", action="store_true", help="leaves out the slowest peer")
    asked = parser.parse_args()
    if asked.rounds < 1 or not set(asked.models) <= MODELS.keys():
        parser.error(f"give at least 1 round, and models from: {', '.join(MODELS)}")
    print_machine()
    with TemporaryDirectory() as folder:

        @cache
        def bench(name: str) -> Bench:
            (Path(folder) / name).mkdir()
            return Bench(MODELS[name], Path(folder) / name)

        for part in asked.part or PARTS:
            benches = map(bench, asked.models or PARTS[part])
            if part == "compile":
                compiling(benches, asked.rounds, not asked.no_nncf)
            elif part == "partition":
                partition_scaling(asked.rounds)
            else:
                parts = {"samples": with_more_samples, "rebuild": rebuilding, "store": storing, "simulate": simulating}
                parts[part](benches, asked.rounds)


if __name__ == "__main__":
    main()
