"""What the protocol allows or forbids, but tritonclient does not send by default."""

import json
from contextlib import closing
from http.client import HTTPConnection

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.http import InferRequestedOutput

from served import arrays_of, identical, inputs_for

JSON_LENGTH = "Inference-Header-Content-Length"
SAMPLE = {"x": np.linspace(-1, 1, 8, dtype=np.float32)[None], "ids": np.array([[0, 1, 1, 0]]), "on": np.array([[True]])}
TYPES = {"x": ("FP32", "fp32_contents"), "ids": ("INT64", "int64_contents"), "on": ("BOOL", "bool_contents")}


def call(server, path, body=None, headers=None):
    with closing(HTTPConnection(server.addresses["http"])) as connection:
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers or {})
        response = connection.getresponse()
        return response, response.read()


def document(**changes):
    return {
        "inputs": [
            {"name": n, "datatype": TYPES[n][0], "shape": a.shape, "data": a.tolist()} | changes.get(n, {})
            for n, a in SAMPLE.items()
        ]
    }


def typed():
    tensors = [
        {"name": n, "datatype": TYPES[n][0], "shape": a.shape, "contents": {TYPES[n][1]: a.ravel().tolist()}}
        for n, a in SAMPLE.items()
    ]
    return service_pb2.ModelInferRequest(model_name="several", inputs=tensors)


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.addresses["grpc"]) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_typed_contents(stub, packages):
    expected = packages["several"].run(SAMPLE)
    assert list(stub.ModelInfer(typed()).raw_output_contents) == [each.tobytes() for each in expected.values()]


def test_wrong_contents(stub):
    short, mixed, misplaced, uneven = (typed() for _ in range(4))
    del short.inputs[0].contents.fp32_contents[0]
    mixed.raw_input_contents.append(b"1234")
    misplaced.inputs[1].contents.int_contents.append(1)
    for each in uneven.inputs:
        each.ClearField("contents")
    uneven.raw_input_contents.append(b"1234")
    for request, words in (
        (short, "takes 8 values, but 7 came"),
        (mixed, "both raw_input_contents and typed"),
        (misplaced, "has int_contents: expected int64_contents"),
        (uneven, "has 1 raw_input_contents: expected 3"),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            stub.ModelInfer(request)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT and words in caught.value.details()


def test_other_extensions_are_unimplemented(stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelStatistics(service_pb2.ModelStatisticsRequest())
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_plain_json_with_nested_lists(server, packages):
    response, body = call(server, "/v2/models/several/versions/1/infer", document())
    assert response.getheader("Content-Type") == "application/json" and not response.getheader(JSON_LENGTH)
    outputs = {each["name"]: (each["shape"], each["data"]) for each in json.loads(body)["outputs"]}
    assert outputs == {n: (list(a.shape), a.ravel().tolist()) for n, a in packages["several"].run(SAMPLE).items()}


def test_json_and_binary_tensors_mix(server, packages):
    sample = SAMPLE | {"x": np.where(SAMPLE["x"] > 0.9, np.inf, SAMPLE["x"])}
    with server.client("http") as client:
        inputs = [i for n in ("on", "x", "ids") for i in inputs_for(client, {n: sample[n]}, binary_data=n != "x")]
        wanted = [InferRequestedOutput(name, binary_data=name != "best") for name in ("y", "best", "positive")]
        result = client.infer("several", inputs, outputs=wanted)
    assert identical(arrays_of(result), packages["several"].run(sample))
    assert ["data" in each for each in result.get_response()["outputs"]] == [False, True, False]


def test_a_body_with_no_json_is_the_only_input(server, packages, image):
    response, body = call(server, "/v2/models/cnn/infer", image.tobytes() * 2, {JSON_LENGTH: "0"})
    logits = packages["cnn"].run({"image": image})["logits"]
    assert body[int(response.getheader(JSON_LENGTH)) :] == logits.tobytes() * 2


def test_health_is_told_in_the_status_and_in_the_body(server):
    for path, status, expected in (
        ("health/live", 200, {"live": True}),
        ("health/ready", 400, {"live": True, "ready": False}),
        ("models/cnn/versions/1/ready", 200, {"name": "cnn", "ready": True}),
        ("models/broken/ready", 400, {"name": "broken", "ready": False}),
    ):
        response, body = call(server, f"/v2/{path}")
        assert (response.status, json.loads(body)) == (status, expected)
    assert json.loads(call(server, "/v2/")[1])["name"] == "npumake"


def test_the_index_can_list_only_what_is_ready_and_sizes_are_numbers(server):
    assert "broken" not in [
        each["name"] for each in json.loads(call(server, "/v2/repository/index", {"ready": True})[1])
    ]
    config = json.loads(call(server, "/v2/models/sparse/config")[1])
    assert (config["max_batch_size"], config["output"][0]["dims"]) == (0, [-1, 2])


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        (b"", {}, "not JSON"),
        (b"\xff\xfe\x00", {}, "not JSON"),
        (b"[" * 100_000, {}, "not JSON"),
        (b"[]", {}, "Expected `object`"),
        ({}, {}, "missing required field `inputs`"),
        (document(x={"shape": [1, 8.5]}), {}, "inputs[0].shape[1]"),
        (document(x={"shape": [-1, 8]}), {}, "a batch of 1 to 128"),
        (document(x={"data": [[1] * 4] * 2}), {}, "nested as [2, 4]"),
        (document(x={"data": [[1] * 5, [1] * 3]}), {}, "uneven"),
        (document(x={"data": None}), {}, "takes 8 values, but 0 came"),
        (document(x={"data": ["1"] * 8}), {}, "must be numbers"),
        (document(x={"data": [1e300] * 8}), {}, "outside the range of FP32"),
        (document(x={"data": [None] * 8}), {}, "must be numbers"),
        (document(x={"data": [[[]] * 8]}), {}, "nested as [1, 8, 1]"),
        (json.dumps(document()).replace("[[-1.0,", "[-1.0[,"), {}, "not JSON"),
        (json.dumps(document()).replace("[[-1.0,", "[[-1.0.0,"), {}, "not JSON"),
        (document(ids={"data": [0.5] * 4}), {}, "must be whole numbers"),
        (document(ids={"data": [2**63] * 4}), {}, "outside the range of INT64"),
        (document(x={"name": "\ud800"}), {}, "no input"),
        (document(x={"parameters": {"binary_data_size": 32}}), {}, 'either "data" or'),
        (document(x={"data": None, "parameters": {"binary_data_size": 32}}), {}, "32 bytes, but 0 follow"),
        (document() | {"parameters": {"timeout": "soon"}}, {}, "microseconds"),
        (document() | {"outputs": [{"name": "y", "parameters": {"classification": "2"}}]}, {}, "number of classes"),
        (document() | {"outputs": [{"name": "y", "parameters": {"binary_data": "false"}}]}, {}, "true or false"),
        (document(), {JSON_LENGTH: "99999"}, "expected a number up to"),
        (document(), {JSON_LENGTH: "-1"}, "expected a number up to"),
        (document(), {JSON_LENGTH: "0"}, "the model takes 3"),
        (document(), {"Content-Encoding": "gzip"}, "not encoded as its headers say"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_request_gets_an_error_object(server, body, headers, words):
    response, answer = call(server, "/v2/models/several/infer", body, headers)
    assert response.status == 400 and words in json.loads(answer)["error"]


def test_errors_of_http_itself_are_objects_too(server):
    for status, words, *request in (
        (404, "Not Found", "/v1/models"),
        (405, "use POST", "/v2/models/cnn/infer"),
        (413, "the limit is 1048576", "/v2/models/cnn/infer", b"", {"Content-Length": str(10**12)}),
    ):
        response, answer = call(server, *request)
        assert response.status == status and words in json.loads(answer)["error"]
