"""Measures the server's peak memory, and its slowest health check, under JSON requests near the size limit."""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import npumake
from served import Server

SHAPE = [1, 3, 224, 224]


def build_package(folder: Path) -> None:
    """One convolution, so that the request's cost is in reading it."""
    weights = numpy_helper.from_array(np.full((4, 3, 16, 16), 0.01, np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s) for name, s in (("x", SHAPE), ("y", None)))
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"], strides=[16, 16])], "n", [x], [y], [weights])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), folder / "n.onnx")
    np.save(folder / "calib.npy", np.random.default_rng(0).random((16, *SHAPE[1:]), np.float32))
    where = {"calib_data_path": folder / "calib.npy", "target_device": "aries-rb", "output": folder / "net.mxq"}
    npumake.compile(folder / "n.onnx", **where)


def request(batch: int, data: str) -> bytes:
    tensor = {"name": "x", "datatype": "FP32", "shape": [batch, *SHAPE[1:]], "data": "DATA"}
    return json.dumps({"inputs": [tensor]}).replace('"DATA"', data).encode()


def call(server: Server, path: str, body: bytes | None = None) -> int:
    with closing(HTTPConnection(server.addresses["http"])) as connection:
        connection.request("POST" if body else "GET", path, body)
        return connection.getresponse().status


def measure(folder: Path, name: str, body: bytes, clients: int) -> None:
    with Server(folder) as server, ThreadPoolExecutor(clients) as pool:
        idle, slowest, start = server.mib, 0.0, time.perf_counter()
        answers = [pool.submit(call, server, "/v2/models/net/infer", body) for _ in range(clients)]
        while not all(each.done() for each in answers):
            asked = time.perf_counter()
            call(server, "/v2/health/ready")
            slowest = max(slowest, time.perf_counter() - asked)
            time.sleep(0.01)
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) / 1024
        print(
            f"{clients} × {name}, {len(body) / 2**20:.0f} MiB: status { ({each.result() for each in answers}) }, "
            f"{time.perf_counter() - start:.1f} s, {idle:.0f} to {peak:.0f} MiB, health check {slowest * 1000:.0f} ms"
        )


def main() -> None:
    valid = request(18, json.dumps(np.random.default_rng(0).random(18 * np.prod(SHAPE)).tolist()))
    empty_lists = request(1, "[" + "[]," * 21_000_000 + "[]]")
    with tempfile.TemporaryDirectory() as scratch:
        build_package(folder := Path(scratch))
        for name, body, clients in (("valid", valid, 1), ("valid", valid, 8), ("empty lists", empty_lists, 1)):
            measure(folder, name, body, clients)


if __name__ == "__main__":
    main()
