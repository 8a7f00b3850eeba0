"""What a fleet costs beside plain Snakemake:  python benchmarks/fleet.py [MODELS...]

Every model is a small network with weights of its own, so that each step has its own key and file, and the times are
those of the machinery.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npumake.fleet.keys.digests import SETTLED_NS
from running import print_header, print_machine, print_row

ROUNDS = 5
DEFAULTS = "targets: [aries-rb, regulus-rb, regulus-ra]\ncalibration: {data: ../calib}\n"
EMPTY = "rule all:\n    input: []\n"
TOUCHING = """
rule all:
    input: expand("{{n}}.done", n=range({}))

rule one:
    output: "{{n}}.done"
    shell: "touch {{output}}"
"""


def write_fleet(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for name in ("calib", "models"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(100):
        np.save(folder / f"calib/{number}.npy", random.normal(size=(1, 3, 8, 8)).astype(np.float32))
    (folder / "models/defaults.yaml").write_text(DEFAULTS)
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, 8, 8])] for name in "xy")
    for number in range(count):
        weights = numpy_helper.from_array(random.normal(size=(3, 3, 1, 1)).astype(np.float32), "w")
        graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "net", x, y, [weights])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        onnx.save(model, folder / f"models/net{number}.onnx")
        (folder / f"models/net{number}.yaml").write_text(f"extends: defaults.yaml\nmodel: net{number}.onnx\n")


def seconds(folder: Path, *arguments: str) -> float:
    start, env = time.perf_counter(), os.environ | {"NPUMAKE_STORE": "", "NPUMAKE_REMOTE_CACHE": ""}
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def steps(folder: Path, status: str) -> int:
    return sum(step["status"] == status for step in json.loads((folder / "build/report.json").read_text())["steps"])


def cold(root: Path, counts: list[int]) -> None:
    """Build each fleet in one run. Snakemake touches as many files as the smallest has steps."""
    print_header("Cold", "Steps", "Time, s", "ms a step")
    built = []
    for count in counts:
        write_fleet(folder := root / str(count), count)
        taken = seconds(folder, "npumake", "build", "models")
        built.append(steps(folder, "built"))
        print_row(f"{count:,} models × 3 targets", f"{built[-1]:,}", f"{taken:.1f}", f"{1000 * taken / built[-1]:.0f}")
    (folder := root / "touching").mkdir()
    (folder / "Snakefile").write_text(TOUCHING.format(built[0]))
    taken = seconds(folder, "snakemake", "--cores", "all", "--scheduler", "greedy")
    print_row(
        "Snakemake, with jobs that only `touch`", f"{built[0]:,}", f"{taken:.1f}", f"{1000 * taken / built[0]:.0f}"
    )


def no_op(root: Path, counts: list[int]) -> None:
    print_header("Nothing to do", "Steps", "npumake, s", "Snakemake with an empty workflow, s")
    (root / "Snakefile").write_text(EMPTY)
    time.sleep(SETTLED_NS / 1e9)  # Digests of younger files are not remembered.
    for count in counts:
        seconds(folder := root / str(count), "npumake", "build", "models")
        commands = (folder, "npumake", "build", "models"), (root, "snakemake", "--cores", "1")
        rounds = [[seconds(*command) for command in commands] for _ in range(ROUNDS)]
        medians = (f"{median(side):.2f}" for side in zip(*rounds, strict=True))
        print_row(f"{count:,} models × 3 targets", f"{steps(folder, 'cached'):,}", *medians)


if __name__ == "__main__":
    print_machine()
    sizes = sorted({*map(int, sys.argv[1:])}) or [100, 1000]
    with TemporaryDirectory() as scratch:
        cold(Path(scratch), sizes)
        no_op(Path(scratch), sizes)
