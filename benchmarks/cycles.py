"""Estimated cycles beside the roofline, under each scheme:  python benchmarks/cycles.py [MODEL...]"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import npumake
from npumake.package.mxq import load_mxq
from reference import MODELS
from running import TARGET, Bench, print_header, print_row


def main(names: list[str]) -> None:
    print_header("Model", "Scheme", "Est. cycles", "Roofline", "Share reached", "DRAM traffic, MB", "Est. ms")
    for name in names or ["resnet18", "resnet50", "yolox_nano_416", "distilbert_sst2"]:
        with TemporaryDirectory() as folder:
            bench, file = Bench(MODELS[name], Path(folder)), Path(folder) / "model.mxq"
            options = {"target_device": TARGET, "compile_config": bench.config({}) | {"scheme": "all"}, "output": file}
            npumake.compile(bench.model.file, calib_data_path=bench.calibration, **options)
            for scheme, figures in load_mxq(file).entry_point.figures.items():
                cycles, least = figures.cycles, figures.roofline_cycles
                cells = (
                    f"{least / cycles:.1%}",
                    f"{figures.dram_traffic_bytes / 1e6:.1f}",
                    f"{figures.npu_latency_ms:.3f}",
                )
                print_row(bench.model.name, scheme, f"{cycles:,}", f"{least:,}", *cells)


if __name__ == "__main__":
    main(sys.argv[1:])
