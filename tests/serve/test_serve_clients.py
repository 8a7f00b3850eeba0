"""The unmodified tritonclient, over both protocols."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import numpy as np
import pytest
from serve_models import refusal

from served import PATIENCE, PROTOCOLS, arrays_of, identical, infer, inputs_for, library_of


def as_json(client):
    return {"as_json": True} if library_of(client) is PROTOCOLS["grpc"] else {}


def stacked(samples):
    return {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}


def test_a_damaged_package_is_not_ready_and_the_others_are(client, server, image):
    assert all(address.startswith("127.0.0.1:") for address in server.addresses.values())
    assert client.is_server_live() and not client.is_server_ready()
    assert client.is_model_ready("cnn") and client.is_model_ready("cnn", "1")
    assert not any(client.is_model_ready(*each) for each in (["broken"], ["absent"], ["cnn", "2"]))
    index = client.get_model_repository_index(**as_json(client))
    index = {each["name"]: each for each in (index["models"] if as_json(client) else index)}
    assert [name for name, each in index.items() if each["state"] == "READY"] == ["cnn", "other", "several", "sparse"]
    assert index["broken"]["state"] == "UNAVAILABLE" and "truncated" in index["broken"]["reason"]
    assert "truncated" in refusal(503, infer, client, "broken", {"image": image})


def test_metadata_and_config(client):
    def shapes(tensors, kind, sizes):
        return {each["name"]: (each[kind], [int(size) for size in each.get(sizes, [])]) for each in tensors}

    assert "binary_tensor_data" in client.get_server_metadata(**as_json(client))["extensions"]
    several, sparse = (client.get_model_metadata(name, **as_json(client)) for name in ("several", "sparse"))
    assert (several["name"], several["versions"]) == ("several", ["1"])
    wanted = {"x": ("FP32", [-1, 8]), "ids": ("INT64", [-1, 4]), "on": ("BOOL", [-1, 1])}
    assert shapes(several["inputs"], "datatype", "shape") == wanted
    assert shapes(sparse["inputs"], "datatype", "shape") == {"x": ("FP32", [1, 8])}
    assert shapes(sparse["outputs"], "datatype", "shape") == {"rows": ("INT64", [-1, 2]), "total": ("FP32", [])}
    config = client.get_model_config("cnn", "1", **as_json(client))
    config = config.get("config", config)
    assert config["max_batch_size"] == 128
    assert shapes(config["input"], "data_type", "dims") == {"image": ("TYPE_FP32", [3, 16, 16])}


@pytest.mark.parametrize("name", ["cnn", "several", "sparse"])
def test_outputs_are_exactly_those_of_a_local_run(client, packages, name):
    for sample in packages[name].unseen:
        backwards = dict(reversed(sample.items()))
        assert identical(infer(client, name, backwards), packages[name].run(sample))


def test_an_output_may_be_empty(client, packages):
    sample = {"x": np.zeros((1, 8), np.float32)}
    outputs = infer(client, "sparse", sample)
    assert outputs["rows"].shape == (0, 2) and identical(outputs, packages["sparse"].run(sample))


def test_a_batch_and_a_subset_of_the_outputs(client, packages):
    built, wanted = packages["several"], [library_of(client).InferRequestedOutput(n) for n in ("positive", "best")]
    expected = stacked([built.run(each) for each in built.unseen])
    assert identical(infer(client, "several", stacked(built.unseen)), expected)
    result = client.infer("several", inputs_for(client, stacked(built.unseen)), "1", wanted, request_id="r7")
    assert identical(arrays_of(result), {name: expected[name] for name in ("positive", "best")})
    response = result.get_response(**as_json(client))
    assert [response[key] for key in ("id", "model_name", "model_version")] == ["r7", "several", "1"]


def test_classification(client, packages):
    batch, wanted = stacked(packages["cnn"].unseen), library_of(client).InferRequestedOutput("logits", class_count=3)
    scores, top = (infer(client, "cnn", batch, outputs=outputs)["logits"] for outputs in (None, [wanted]))
    values, indices = np.moveaxis([[text.split(b":") for text in row] for row in top], 2, 0)
    np.testing.assert_array_equal(indices.astype(int), np.argsort(-scores)[:, :3])
    np.testing.assert_array_equal(values.astype(np.float32), -np.sort(-scores)[:, :3])


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression_does_not_get_round_the_limit(client, packages, image, algorithm):
    option = {("" if as_json(client) else "request_") + "compression_algorithm": algorithm}
    assert identical(infer(client, "cnn", {"image": image}, **option), packages["cnn"].run({"image": image}))
    refusal(413, infer, client, "cnn", {"image": np.zeros((1, 3, 512, 512), np.float32)}, **option)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.zeros((1, 9), np.float32)}, '"x" has the shape [1, 9]: expected [-1, 8]'),
        ({"x": np.zeros(8, np.float32)}, "expected [-1, 8]"),
        ({"x": np.zeros((0, 8), np.float32)}, "a batch of 1 to 128"),
        ({"x": np.zeros((129, 8), np.float32)}, "a batch of 1 to 128"),
        ({"x": np.zeros((2, 8), np.float32)}, 'the batch is 2 for "x", 1 for "ids"'),
        ({"x": np.zeros((1, 8)), "ids": np.zeros((1, 4), np.int32)}, 'FP32; the input "ids" has the datatype INT32'),
        ({"x": None}, '"x" is missing: expected FP32 [-1, 8]'),
        ({"z": np.zeros(1)}, 'no input "z": it takes "x", "ids", "on"'),
        ({"\U0001f642" * 5000: np.zeros(1)}, 'it takes "x", "ids", "on"'),
        ({"x": np.full((1, 8), np.nan, np.float32)}, "NaN"),
        ({"ids": np.full((1, 4), 99)}, "out of data bounds"),
    ],
    ids=lambda each: "" if isinstance(each, dict) else each,
)
def test_wrong_inputs_are_told_what_was_expected(client, packages, change, words):
    good = packages["several"].unseen[0]
    sample = {name: array for name, array in (good | change).items() if array is not None}
    assert words in refusal(400, infer, client, "several", sample)
    assert identical(infer(client, "several", good), packages["several"].run(good))


def test_other_refusals(client, image):
    sample, output = {"image": image}, library_of(client).InferRequestedOutput
    assert '"cnn", "other"' in refusal(404, infer, client, "CNN", sample)
    assert 'expected "1"' in refusal(404, client.get_model_metadata, "cnn", "2")
    assert 'it gives "logits"' in refusal(400, infer, client, "cnn", sample, outputs=[output("y")])
    assert "2 times" in refusal(400, client.infer, "cnn", inputs_for(client, sample) * 2)
    assert '"rows" depends on the data' in refusal(400, infer, client, "sparse", {"x": np.zeros((2, 8), np.float32)})
    assert "keeps no state" in refusal(501, infer, client, "cnn", sample, sequence_id=3)
    assert "remove its file" in refusal(501, client.unload_model, "cnn")
    assert "truncated" in refusal(503, client.load_model, "broken")
    assert str(2**20) in refusal(413, infer, client, "cnn", {"image": np.zeros((1, 3, 512, 512), np.float32)})
    (short,) = inputs_for(client, sample)
    short.set_shape([2, 3, 16, 16])
    assert "takes 6144 bytes, but 3072 came" in refusal(400, client.infer, "cnn", [short])
    client.load_model("cnn")


def test_a_stream_goes_on_after_an_error(server, packages, image):
    answers = Queue()
    with server.client("grpc") as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        for name in ("cnn", "absent", "other"):
            client.async_stream_infer(name, inputs_for(client, {"image": image}))
        first, error, last = (answers.get(timeout=PATIENCE) for _ in range(3))
    assert 'no model "absent"' in error.message()
    assert identical(arrays_of(first), packages["cnn"].run({"image": image}))
    assert identical(arrays_of(last), packages["other"].run({"image": image}))


def test_clients_at_once_each_get_their_own_answers(server, packages):
    def is_right(seed):
        samples = [{"image": each} for each in np.random.default_rng(seed).random((5, 1, 3, 16, 16), np.float32)]
        with server.client([*PROTOCOLS][seed % 2]) as client:
            return all(identical(infer(client, "cnn", each), packages["cnn"].run(each)) for each in samples)

    with ThreadPoolExecutor(16) as clients:
        assert all(clients.map(is_right, range(16)))
