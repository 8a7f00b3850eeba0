"""Accuracy beside onnxruntime and NNCF:  python benchmarks/accuracy.py [--no-peers] [MODEL...]

npumake's packages run on the simulator, and the peers' models in onnxruntime with its integer kernels off. SQNR is
over the first output. Cycles are estimates, as a multiple of those with `mixed_precision: false`.
EfficientNet and MobileNet are left out unless they can be exported:  pip install --no-deps timm
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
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
from reference import CASES, MODELS, Reference
from running import Bench, Cost, print_header, print_machine, print_row

Run = Callable[[Mapping[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Variant:
    label: str = "npumake"
    quantization: Mapping[str, Any] = field(default_factory=dict)
    preset: str | None = None


HIGH = Variant("npumake, high effort", {"effort": "high"})
FOUR_BITS = Variant("npumake, high effort, 4-bit weights", {"effort": "high", "weight_bits": 4})
PRESET = Variant("npumake, preset `classification`", preset="classification")
ALL_WIDE = Variant(
    "npumake, 16 bits everywhere", {"weight_bits": 16, "overrides": [{"match": "*", "activation_bits": 16}]}
)
# Each model's runs besides the default one.
RUNS: dict[str, tuple[Reference, list[Variant]]] = {
    "resnet18": (MODELS["resnet18"], [PRESET, HIGH, FOUR_BITS]),
    "resnet18_from_16": (replace(MODELS["resnet18"], calibrated=16), []),
    "resnet50": (MODELS["resnet50"], [HIGH]),
    "efficientnet_b0": (MODELS["efficientnet_b0"], [ALL_WIDE]),
} | {
    name: (MODELS[name], [])
    for name in (
        "mobilenetv3_small",
        "fastestdet_352",
        "yolox_nano_416",
        "vit_base",
        "dinov2_small",
        "distilbert_sst2",
        *CASES,
    )
}


def compare(name: str, bench: Bench, variants: list[Variant], with_peers: bool) -> None:
    evaluation, first = bench.model.evaluation, bench.graph.outputs[0].name

    def outputs_of(run: Run) -> list[dict[str, Any]]:
        with threadpool_limits(1):
            return list(ordered_map(run, bench.tensors(evaluation), api.all_cores()))

    def score(outputs: list[dict[str, Any]]) -> str:
        if not evaluation.metric:
            return ""
        scores = score_outputs(bench.graph, bench.settings, evaluation, outputs)
        return f"{scores.get('mAP50', next(iter(scores.values()))):.1f}"

    def report(tool: str, run: Run, cost: Cost, *figures: str) -> None:
        actual = outputs_of(run)
        want, got = (np.stack([np.ravel(each[first]) for each in side]).astype(float) for side in (expected, actual))
        signal, noise = np.square(want).sum(1), np.square(want - got).sum(1)
        each = [sqnr_db(*pair) for pair in zip(signal, noise, strict=True)]
        dbs = (f"{db:.1f}" for db in (sqnr_db(signal.sum(), noise.sum()), np.median(each), min(each)))
        print_row("", tool, *dbs, score(actual), *figures, f"{cost.seconds:.0f}", f"{cost.gib:.1f}")

    expected = outputs_of(Session(bench.graph).run)
    print_row(f"{name} ({len(expected)})", "float", *[""] * 3, score(expected), *[""] * 5)
    plain_cycles = load_mxq(bench.npumake({"mixed_precision": False})[0]).figures.cycles
    for variant in (Variant(), *variants):
        package, cost = bench.npumake(variant.quantization, preset=variant.preset)
        figures = load_mxq(package).figures
        shares = f"{figures.npu_mac_share:.1%}", f"{figures.int8_mac_share:.1%}"
        report(variant.label, npumake.load(package).run, cost, *shares, f"{figures.cycles / plain_cycles:.3f}")
    for peer in PEERS if with_peers else ():
        model, cost = bench.peer(peer)
        report(peer, Session(load_graph(model)).run, cost, *[""] * 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of: {', '.join(RUNS)}")
    parser.add_argument("--no-peers", action="store_true", help="run npumake alone")
    asked = parser.parse_args()
    if not set(asked.models) <= RUNS.keys():
        parser.error(f"give models from: {', '.join(RUNS)}")
    print_machine()
    accuracy = "SQNR dB", "Median", "Worst", "Top-1 or mAP50"
    print_header("Model (samples)", "Tool", *accuracy, "MACs on the NPU", "At 8×8 bits", "Cycles", "s", "GiB")
    for name in asked.models or RUNS:
        model, variants = RUNS[name]
        if model.lacking:
            print_row(name, f"left out: {model.lacking}", *[""] * 9)
            continue
        with TemporaryDirectory() as folder:
            compare(name, Bench(model, Path(folder)), variants, not asked.no_peers)


if __name__ == "__main__":
    main()
