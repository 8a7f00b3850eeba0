"""A program that times the deploy folder in which it is started:  python stopwatch.py THREADS

It imports nothing of npumake, so that the memory which it measures is the model's.
"""

import json
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

INPUTS, RESULT = "inputs.npz", "result.json"
"""The first array of the inputs has the names of the others."""
WARM_UP_RUNS, FEWEST_RUNS, MOST_RUNS = 2, 5, 500
SECONDS = 1.0


def peak_bytes() -> int:
    """This process's peak resident memory. On Linux, getrusage would include that of the process that started it."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(threads: int) -> None:
    with np.load(INPUTS, allow_pickle=True) as arrays:  # Text tensors are objects, and our caller wrote the file.
        names, *values = arrays.values()
    tensors, options = dict(zip(map(str, names), values, strict=True)), ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    before, segments = peak_bytes(), json.loads(Path("model.json").read_bytes())["segments"]
    sessions = [ort.InferenceSession(each["file"], options, providers=["CPUExecutionProvider"]) for each in segments]
    ports = [[[port["name"] for port in each[side]] for side in ("inputs", "outputs")] for each in segments]

    def run_ms() -> float:
        """Where the process was kept waiting for a core, its CPU time is the shorter, and the truer."""
        wall, cpu = time.perf_counter(), time.process_time()
        for session, (inputs, outputs) in zip(sessions, ports, strict=True):
            tensors.update(zip(outputs, session.run(outputs, {name: tensors[name] for name in inputs}), strict=True))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return 1000 * min(wall, cpu or wall)

    for _ in range(WARM_UP_RUNS):
        run_ms()
    times, deadline = list[float](), time.monotonic() + SECONDS
    while len(times) < FEWEST_RUNS or (len(times) < MOST_RUNS and time.monotonic() < deadline):
        times.append(run_ms())
    latencies = {"latency_ms": round(min(times), 4), "median_latency_ms": round(statistics.median(times), 4)}
    Path(RESULT).write_text(json.dumps({"runs": len(times), **latencies, "memory_bytes": peak_bytes() - before}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
