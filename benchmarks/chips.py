"""Real chips, beside each toolchain's own quantizer:  python benchmarks/chips.py [--target T]... [MODEL...]

npumake's deployed files run in the target's own runner, as in a build, but for Qualcomm's slow emulation. SQNR is over
the first output. Cycles are Vela's estimates. Times are onnxruntime's on one thread, the least of runs taken in turn.
TensorFlow's converter takes no ONNX, so the Ethos-U's peer is the int8 file that comes with ResNet-8.
"""

import argparse
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime as ort
from threadpoolctl import threadpool_limits

from npumake import api
from npumake.config.data import Data
from npumake.config.named import find
from npumake.config.settings import Settings
from npumake.config.target import Target, read_target
from npumake.data.parallel import ordered_map
from npumake.errors import NpumakeError, collected_warnings
from npumake.evaluate.compare import score_outputs
from npumake.graph.session import Session
from npumake.graph.storage import load_graph
from npumake.numerics import sqnr_db
from npumake.package.contents import Package
from npumake.runtime.executor import Executor
from npumake.toolchains.ethos.vela import compiled
from npumake.toolchains.installed import tool_versions
from reference import MODELS, SHARED
from running import Bench, print_header, print_machine, print_row

NAMES = ("fastestdet_352", "yolox_nano_416", "resnet18", "efficientnet_b0", "mobilenetv3_small", "distilbert_sst2")
TARGETS = ("cpu-int8", "qnn-htp-v75", "ethos-u85-256", "rk3588")
VARIANTS = {"npumake, 8 bits": {"mixed_precision": False}, "npumake": {}}
PEERS = {
    "cpu": {"onnxruntime": "onnxruntime's quantizer"},
    "qnn": {"qnn8": "QNN's settings, 8 bits", "qnn16": "QNN's settings, 16 bits"},
}
Outputs = Sequence[Mapping[str, Any]]


class Comparison:
    """One model, imported and calibrated once for all targets."""

    def __init__(self, bench: Bench) -> None:
        self._bench, model, threads = bench, bench.model, api.all_cores()
        self._graph, self._samples = api.import_model(model.file, {}, None, threads), [*bench.tensors(model.evaluation)]
        stages = self._graph, bench.settings, model.calibration, False, threads
        self._statistics = replace(api.calibrate(*stages), sensitivity=api.measure_sensitivity(*stages))
        self._expected = self._outputs(Session(self._graph))
        print_row(f"{model.name} ({len(self._samples)})", "", "float", "", self._score(self._expected), *[""] * 3)

    def report(self, target: Target) -> None:
        rows, files, base = [], [], None
        for label, quantization in VARIANTS.items():
            settings = Settings.from_data(self._bench.settings.to_data() | {"quantization": quantization})
            package = api.build_package(api.place(self._graph, target, settings), self._statistics, settings)
            figures, outputs = package.figures, self._outputs(Executor(package))
            base = base or figures.cycles
            cycles = f"{figures.cycles / 1e6:.2f} M ({figures.cycles / base:.2f})" if figures.cycles and base else ""
            rows.append([label, *self._accuracy(outputs), *_shares(package), cycles])
            files.append(package.deployed_files.get("model.onnx"))
        for peer, label in PEERS.get(target.toolchain, {}).items():
            file = self._bench.peer(peer)[0]
            rows.append([label, *self._accuracy(self._outputs(Session(load_graph(file)))), "", "", ""])
            files.append(file.read_bytes())
        if target.toolchain == "rknn":
            rows.append(["Rockchip's quantizer", *self._rockchip(target), "", "", ""])
        for row, seconds in zip(rows, _times(files, self._samples[0]) if target.is_this_machine else (), strict=False):
            row[-1] = f"{seconds * 1000:.1f} ms"
        for row in rows:
            print_row("", target.name, *row)

    def _rockchip(self, target: Any) -> tuple[str, str]:
        try:
            return self._accuracy(self._bench.rockchip(target.platform, self._samples))
        except subprocess.CalledProcessError:
            return "fails", ""

    def _outputs(self, runner: Any) -> Outputs:
        def run(sample: Mapping[str, Any]) -> dict[str, Any]:
            tensors = runner.run(sample)
            return {tensor.name: tensors[tensor.name] for tensor in self._graph.outputs}

        with threadpool_limits(1):
            return list(ordered_map(run, self._samples, api.all_cores()))

    def _accuracy(self, outputs: Outputs) -> tuple[str, str]:
        first = self._graph.outputs[0].name
        want, got = (np.stack([np.ravel(each[first]) for each in side]) for side in (self._expected, outputs))
        return f"{sqnr_db(*(np.square(each, dtype=float).sum() for each in (want, want - got))):.1f}", self._score(
            outputs
        )

    def _score(self, outputs: Outputs) -> str:
        if not (evaluation := self._bench.model.evaluation).metric:
            return ""
        scores = score_outputs(self._graph, self._bench.settings, evaluation, outputs)
        return f"{scores.get('mAP50', next(iter(scores.values()))):.1f}"


def _shares(package: Package) -> Iterator[str]:
    return (f"{share:.1%}" for share in (package.figures.npu_mac_share, package.figures.int8_mac_share))


def _times(models: Sequence[bytes], sample: Mapping[str, Any]) -> list[float]:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions, least = [ort.InferenceSession(each, options) for each in models], [np.inf] * len(models)
    for _ in range(20):
        for number, session in enumerate(sessions):
            start = time.perf_counter()
            session.run(None, sample)
            least[number] = min(least[number], time.perf_counter() - start)
    return least


def resnet8_cycles() -> None:
    target, photos = read_target(find("target", "ethos-u55-128")), Data((SHARED / "data/coco/calib",))
    steps = [{"op": "resize", "height": 32, "width": 32}, {"op": "normalize"}]
    settings = Settings.from_data({"preprocessing": steps, "quantization": VARIANTS["npumake, 8 bits"]})
    graph = api.import_model(SHARED / "models/tflite/resnet8_cifar_float.tflite", {}, None, 1)
    stages = graph, settings, photos, False, 1
    statistics = replace(api.calibrate(*stages), sensitivity=api.measure_sensitivity(*stages))
    ours = api.build_package(api.place(graph, target, settings), statistics, settings).figures.cycles
    theirs = compiled((SHARED / "models/tflite/resnet8_cifar_int8.tflite").read_bytes(), target).estimate.cycles
    print(f"\nResNet-8 on {target.name}: {ours:,} cycles from the float model, and {theirs:,} for the int8 file")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default: {', '.join(NAMES)}")
    parser.add_argument("--target", action="append", help=f"by default: {', '.join(TARGETS)}")
    asked = parser.parse_args()
    print_machine()
    targets = []
    for target in (read_target(find("target", name)) for name in asked.target or TARGETS):
        try:
            print(target.name, tool_versions(target))
            targets.append(target)
        except NpumakeError as error:
            print(f"{target.name} is left out: {error}")
    columns = "SQNR dB", "Top-1 or mAP50", "MACs on the NPU", "At 8 bits", "Time, or Vela's cycles"
    print_header("Model (samples)", "Target", "Tool", *columns)
    for model in (MODELS[name] for name in asked.models or NAMES):
        if model.lacking:
            print_row(model.name, f"left out: {model.lacking}", *[""] * 6)
            continue
        with TemporaryDirectory() as folder, collected_warnings():
            comparison = Comparison(Bench(model, Path(folder)))
            for target in targets:
                if model.data != "sst2" or target.toolchain in PEERS:  # The others run little of a transformer.
                    comparison.report(target)
    if any(target.toolchain == "ethos" for target in targets):
        with collected_warnings():
            resnet8_cycles()


if __name__ == "__main__":
    main()
