"""Our cycle estimate for an Ethos-U65-256 beside Vela's:  python benchmarks/vela.py [MODEL...]

Each tool compiles the same model, with 8 bits throughout, and estimates its own code. The second table has the cycles
of each kind of layer, to show where the two differ.
"""

import csv
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from npumake import api
from npumake.config.named import find
from npumake.config.settings import Settings
from npumake.config.target import EthosTarget, read_target
from npumake.errors import collected_warnings
from npumake.package.contents import Package
from npumake.package.profile import events_of, profile
from npumake.toolchains.ethos.vela import PORTABLE, command_for
from reference import MODELS
from running import print_header, print_row

NAMES = ("resnet18", "resnet50", "yolox_nano_416", "fastestdet_352", "ultraface_rfb_320")
KINDS = FIRST, DENSE, DEPTHWISE, OTHER = "First convolution", "Later convolutions", "Depthwise", "Other layers"
OUR_KINDS = {"CONV": DENSE, "DEPTHWISE": DEPTHWISE}
VELA_KINDS = {"Conv2D": DENSE, "FullyConnected": DENSE, "DepthwiseConv2D": DEPTHWISE}
DESCRIBED = read_target(Path(__file__).with_name("ethos-u65-256-model.yaml"))
CHIP = replace(EthosTarget.of(read_target(find("target", "ethos-u65-256"))), memory_mode="Dedicated_Sram_384KB")


def packages(name: str) -> list[Package]:
    """The model for our description of the chip, and for Vela. Ranges have no bearing on cycles, so 4 samples do."""
    model, threads = replace(MODELS[name], calibrated=4), api.all_cores()
    settings = Settings.from_data({"preprocessing": model.preprocessing, "quantization": {"mixed_precision": False}})
    stages = api.import_model(model.file, {}, None, threads), settings, model.calibration, False, threads
    statistics = replace(api.calibrate(*stages), sensitivity=api.measure_sensitivity(*stages))
    return [api.build_package(api.place(stages[0], each, settings), statistics, settings) for each in (DESCRIBED, CHIP)]


def summed(layers: Iterable[tuple[str, int]]) -> Counter[str]:
    """Sum the layers' cycles by their kinds. The first convolution is a kind of its own, as it reads the photo."""
    totals = Counter[str]()
    for kind, cycles in layers:
        totals[FIRST if kind == DENSE and FIRST not in totals else kind] += cycles
    return totals


def our_cycles(package: Package) -> Counter[str]:
    """Our cycles for each kind of layer. An addition or an activation that is fused counts with its layer."""
    return summed(
        (next((kind for name, kind in OUR_KINDS.items() if name in layer.opcodes), OTHER), layer.cycles)
        for layer in profile(package, events_of(package)).layers
    )


def vela_cycles(package: Package) -> Counter[str]:
    """Vela's cycles for each kind of layer, from its own table of layers."""
    with TemporaryDirectory() as folder:
        Path(folder, PORTABLE).write_bytes(package.deployed_files[PORTABLE])
        subprocess.run([*command_for(CHIP), "--verbose-performance"], cwd=folder, check=True, capture_output=True)
        (table,) = Path(folder).glob("*per-layer.csv")
        rows = csv.DictReader(table.read_text().splitlines())
    return summed((VELA_KINDS.get(row["NNG Operator"], OTHER), round(float(row["Op Cycles"]))) for row in rows)


def main(names: list[str]) -> None:
    print_header("Model", "Ours, M cycles", "Vela's", "Gap", "Our DRAM traffic, MB", "Vela's")
    rows = []
    for name in names or NAMES:
        with collected_warnings():
            ours, theirs = packages(name)
        sides = ours.figures, theirs.figures
        cycles, traffic = [each.cycles for each in sides], [f"{each.dram_traffic_bytes / 1e6:.1f}" for each in sides]
        print_row(name, *(f"{each / 1e6:.2f}" for each in cycles), f"{cycles[0] / cycles[1] - 1:+.0%}", *traffic)
        by_kind = our_cycles(ours), vela_cycles(theirs)
        rows.append([name, *(", ".join(f"{side[kind] / 1e6:.2f}" for side in by_kind) for kind in KINDS)])
    print_header("M cycles: ours, Vela's", *KINDS)
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main(sys.argv[1:])
