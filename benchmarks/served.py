"""Starts `npumake serve` on free loopback ports, and calls it through the unmodified tritonclient."""

import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

PROTOCOLS = {"grpc": tritonclient.grpc, "http": tritonclient.http}
PATIENCE = 300
"""In seconds. It only keeps a fault from hanging."""


class Server:
    def __init__(self, folder: Path, *options: object) -> None:
        command = [sys.executable, "-m", "npumake", "serve", folder, "--grpc-port", 0, "--http-port", 0, *options]
        self.process = subprocess.Popen(
            [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.printed, self._lines = "", Queue[str | None]()
        Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> "Server":
        try:
            self.addresses = self.wait_for(r"gRPC on (?P<grpc>\S+), HTTP on (?P<http>\S+)").groupdict()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.wait()

    def _read(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                self.printed += line
                self._lines.put(line)
        self._lines.put(None)

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Among the lines that no earlier call has passed."""
        while (line := self._lines.get(timeout=PATIENCE)) is not None:
            if found := re.search(pattern, line):
                return found
        self._lines.put(None)
        raise EOFError(self.printed)

    def wait(self) -> int:
        while self._lines.get(timeout=PATIENCE) is not None:
            pass
        self._lines.put(None)
        return self.process.wait(PATIENCE)

    def client(self, protocol: str) -> Any:
        """An HTTP client belongs to the thread that made it."""
        return PROTOCOLS[protocol].InferenceServerClient(self.addresses[protocol])

    @property
    def mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def library_of(client: Any) -> Any:
    return next(each for each in PROTOCOLS.values() if isinstance(client, each.InferenceServerClient))


def inputs_for(client: Any, arrays: Mapping[str, Any], **options: Any) -> list[Any]:
    inputs = [library_of(client).InferInput(n, list(a.shape), np_to_triton_dtype(a.dtype)) for n, a in arrays.items()]
    for each, array in zip(inputs, arrays.values(), strict=True):
        each.set_data_from_numpy(array, **options)
    return inputs


def arrays_of(result: Any) -> dict[str, Any]:
    response = result.get_response()
    names = (
        [o["name"] for o in response["outputs"]] if isinstance(response, dict) else [o.name for o in response.outputs]
    )
    return {name: result.as_numpy(name) for name in names}


def infer(client: Any, model: str, arrays: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    return arrays_of(client.infer(model, inputs_for(client, arrays), **options))


def identical(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    def parts(arrays: Mapping[str, Any]) -> list[object]:
        return [(name, array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()]

    return parts(first) == parts(second)
