"""Accuracy beside onnxruntime and NNCF:  python benchmarks/accuracy.py [MODEL...]

npumake's packages run on the simulator, and the peers' models in onnxruntime with its integer kernels off. SQNR is
over the first output on all evaluation samples.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import npumake
from npumake import api
from npumake.data.parallel import ordered_map
from npumake.evaluate.compare import score_outputs
from npumake.graph.session import Session
from npumake.graph.storage import load_graph
from npumake.numerics import sqnr_db
from npumake.package.mxq import load_mxq
from peers import PEERS
from reference import MODELS
from running import Bench, Cost, print_header, print_machine, print_row

HIGH = {"effort": "high"}
RUNS: dict[str, dict[str, dict[str, Any]]] = {
    "resnet18": {"": {}, ", high effort": HIGH, ", high effort, 4-bit weights": HIGH | {"weight_bits": 4}},
    "resnet50": {"": {}, ", high effort": HIGH},
    "fastestdet_352": {"": {}},
    "yolox_nano_416": {"": {}},
    "vit_base": {"": {}},
    "distilbert_sst2": {"": {}},
}
Run = Callable[[Mapping[str, Any]], dict[str, Any]]


def compare(bench: Bench) -> None:
    evaluation, first = bench.model.evaluation, bench.graph.outputs[0].name

    def outputs_of(run: Run) -> list[dict[str, Any]]:
        with threadpool_limits(1):
            return list(ordered_map(run, bench.tensors(evaluation), api.all_cores()))

    def score(outputs: list[dict[str, Any]]) -> str:
        if not evaluation.metric:
            return ""
        scores = score_outputs(bench.graph, bench.settings, evaluation, outputs)
        return f"{scores.get('mAP50', next(iter(scores.values()))):.1f}"

    def report(tool: str, run: Run, cost: Cost, *shares: str) -> None:
        actual = outputs_of(run)
        want, got = (np.stack([each[first] for each in side]).astype(np.float64) for side in (expected, actual))
        db = sqnr_db(np.square(want).sum(), np.square(want - got).sum())
        print_row("", tool, f"{db:.1f}", score(actual), *shares, f"{cost.seconds:.0f}", f"{cost.gib:.1f}")

    expected = outputs_of(Session(bench.graph).run)
    print_row(f"{bench.model.name} ({len(expected)})", "float", "", score(expected), "", "", "", "")
    for label, quantization in RUNS[bench.model.name].items():
        package, cost = bench.npumake(quantization)
        figures = load_mxq(package).figures
        shares = f"{figures.npu_mac_share:.1%}", f"{figures.int8_mac_share:.1%}"
        report(f"npumake{label}", npumake.load(package).run, cost, *shares)
    for peer in PEERS:
        model, cost = bench.peer(peer)
        report(peer, Session(load_graph(model)).run, cost, "", "")


def main(names: list[str]) -> None:
    print_machine()
    print_header("Model (samples)", "Tool", "SQNR dB", "Top-1 or mAP50", "MACs on the NPU", "At 8×8 bits", "s", "GiB")
    for name in names or RUNS:
        with TemporaryDirectory() as folder:
            compare(Bench(MODELS[name], Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
