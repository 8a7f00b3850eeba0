"""A large request takes memory in proportion to its tensors, and holds up no health check."""

import asyncio
import json
import threading
import tracemalloc

import numpy as np
import pytest
from aiohttp.test_utils import TestClient, TestServer

from npumake.serve import http_api
from npumake.serve.json_request import parse_request
from npumake.serve.repository import Repository
from npumake.serve.service import Limits, Service
from npumake.serve.status import RequestError
from npumake.serve.tensors import decode, json_contents
from served import PATIENCE


def request(shape, data):
    tensor = {"name": "image", "datatype": "FP32", "shape": shape, "data": "DATA"}
    return bytearray(json.dumps({"inputs": [tensor]}).replace('"DATA"', data).encode())


def decoded(body):
    return decode(parse_request(body, len(body)).inputs[0])


@pytest.mark.parametrize("indent", [None, 4])
def test_values_survive_being_read_and_written_in_pieces(indent):
    array = np.random.default_rng(0).normal(size=(3, 1, 70, 50)).astype(np.float32)
    for values in (array, array.ravel()):
        body = request(array.shape, json.dumps(values.tolist(), indent=indent))
        np.testing.assert_array_equal(decoded(body), array, strict=True)
    assert json.loads(b"".join(json_contents(array))) == array.ravel().tolist()


@pytest.mark.parametrize(("value", "is_valid"), [("1.5", True), ("[]", False), ("{}", False), ('"ab"', False)])
def test_memory_follows_the_tensor_and_not_the_json(value, is_valid):
    body = request([300_000], f"[{','.join([value] * 300_000)}]")
    tracemalloc.start()
    try:
        if is_valid:
            assert (decoded(body) == 1.5).all()
        else:
            with pytest.raises(RequestError):
                decoded(body)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


def test_large_bodies_take_turns_while_the_rest_is_answered(packages, monkeypatch):
    service = Service(Repository(packages["several"].file.parents[1], None, lambda _: None), Limits(1, 8, 2 << 20))
    small = request([1, 3, 16, 16], json.dumps([0.5] * 768))
    large, parsing, go_on = bytes(small.replace(b"0.5,", b"0.5," + b" " * 2000)), [], threading.Event()

    def held_up(body, end):
        if len(body) > len(small):
            parsing.append(end)
            go_on.wait(PATIENCE)
        return parse_request(body, end)

    async def exchange():
        async with TestClient(TestServer(http_api.http_server(service, 1).app)) as client:
            sent = [asyncio.ensure_future(client.post("/v2/models/cnn/infer", data=large)) for _ in range(4)]
            while len(parsing) < 2:
                await asyncio.sleep(0.01)
            assert (await client.get("/v2/health/live")).status == 200
            assert (await client.post("/v2/models/cnn/infer", data=small)).status == 200
            refused = await client.post("/v2/models/several/infer", data=large)
            assert refused.status == 413 and "check the inputs' shapes" in await refused.text()
            assert len(parsing) == 2 and not any(each.done() for each in sent)
            go_on.set()
            assert [each.status for each in await asyncio.gather(*sent)] == [200] * 4

    monkeypatch.setattr(http_api, "parse_request", held_up)
    try:
        asyncio.run(asyncio.wait_for(exchange(), PATIENCE))
    finally:
        go_on.set()
