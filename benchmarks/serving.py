"""What serving adds to an inference, and how the server stands many clients:  python benchmarks/serving.py

Local and served inferences take turns, on the same samples. The exit status is 1 if any answer is wrong or lost.
"""

import itertools
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from tritonclient.utils import InferenceServerException

import npumake
from npumake import api
from npumake.config.data import Data
from npumake.data.samples import Reader
from reference import MODELS
from running import TARGET, print_header, print_machine, print_row
from served import PROTOCOLS, Server, identical, infer

ROUNDS, WARM_UP = 300, 6
CLIENTS, REQUESTS, WAVES = 16, 2000, 5


def build(name: str, folder: Path) -> list[dict[str, np.ndarray]]:
    """Gives some samples that it was not calibrated on."""
    model = MODELS[name]
    settings = api.read_options(None, {"preprocessing": model.preprocessing}, None)
    mblt = api.parse(model.file, TARGET, None, {}, settings, None)
    api.write_package(mblt, model.calibration, settings, folder / f"{name}.mxq", None)
    reader = Reader(mblt.graph, settings)
    return [reader.prepare(each).tensors for each in reader.samples(Data((model.samples("eval"),), 10))]


def overhead(folder: Path, name: str = "resnet18") -> bool:
    """BLAS has one thread on both sides: after a run, more would spin on the cores that the other side needs."""
    samples, right = build(name, folder), True
    with Server(folder) as server:
        ways = {"local": npumake.load(folder / f"{name}.mxq").run}
        ways |= {protocol: partial(infer, server.client(protocol), name) for protocol in PROTOCOLS}
        times: dict[str, list[float]] = {way: [] for way in ways}
        orders = itertools.cycle(itertools.permutations(ways))
        for sample in itertools.islice(itertools.cycle(samples), WARM_UP + ROUNDS):
            answers = {}
            for way in next(orders):
                start = time.perf_counter()
                answers[way] = ways[way](sample)
                times[way].append(1000 * (time.perf_counter() - start))
            right &= all(identical(answers["local"], each) for each in answers.values())
    print_header(name, "Fastest ms", "Median ms", "Added, median of the rounds", "Quartiles")
    for way, taken in times.items():
        low, middle, high = np.percentile(np.divide(taken, times["local"])[WARM_UP:] - 1, [25, 50, 75])
        added = ("", "") if way == "local" else (f"{middle:+.1%}", f"{low:+.1%} to {high:+.1%}")
        print_row(way, f"{min(taken):.1f}", f"{median(taken[WARM_UP:]):.1f}", *added)
    return right


def load(folder: Path, name: str = "mnist") -> bool:
    """Every request has an input of its own, so an answer that went to another client counts as wrong."""
    ((key, first),) = build(name, folder)[0].items()
    samples = [{key: each} for each in np.random.default_rng(0).random((REQUESTS, *first.shape), np.float32)]
    expected, total = [*map(npumake.load(folder / f"{name}.mxq").run, samples)], Counter[str]()

    def client(server: Server, number: int) -> Counter[str]:
        counts = Counter[str]()
        with server.client([*PROTOCOLS][number % 2]) as connection:
            for index in range(number, REQUESTS, CLIENTS):
                try:
                    counts[
                        "right" if identical(infer(connection, name, samples[index]), expected[index]) else "wrong"
                    ] += 1
                except (InferenceServerException, OSError):
                    counts["lost"] += 1
        return counts

    print_header(
        f"{name}, {CLIENTS} clients, half on each protocol", "Right", "Wrong", "Lost", "A second", "Server MiB"
    )
    with Server(folder) as server, ThreadPoolExecutor(CLIENTS) as clients:
        print_row("at the start", "", "", "", "", f"{server.mib:.1f}")
        for wave in range(1, WAVES + 1):
            start = time.perf_counter()
            counts = sum(clients.map(partial(client, server), range(CLIENTS)), Counter[str]())
            rate, total = REQUESTS / (time.perf_counter() - start), total + counts
            outcomes = (counts[each] for each in ("right", "wrong", "lost"))
            print_row(f"to request {wave * REQUESTS:,}", *outcomes, f"{rate:.0f}", f"{server.mib:.1f}")
    return total["right"] == WAVES * REQUESTS


if __name__ == "__main__":
    print_machine()
    with TemporaryDirectory() as one, TemporaryDirectory() as other:
        sys.exit(0 if all([overhead(Path(one)), load(Path(other))]) else "some answers were wrong or lost")
