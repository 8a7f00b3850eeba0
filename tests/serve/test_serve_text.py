"""Language models on Triton's generate routes."""

import json
import shutil
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

import npumake
from decoders import save_decoder, save_text
from served import PROTOCOLS, Server, arrays_of, identical, inputs_for


@pytest.fixture(scope="module")
def writer(packages, tmp_path_factory):
    """A server with a language model and a CNN, and that language model loaded here."""
    work, folder = tmp_path_factory.mktemp("decoder"), tmp_path_factory.mktemp("served_text")
    options = {"calib_data_path": save_text(work / "text"), "target_device": "aries-rb", "output": folder / "lm.mxq"}
    config = {"llm": {"cache_length": 48, "prefill_chunk": 8}}
    npumake.compile(save_decoder(work / "lm.onnx"), compile_config=config, **options)
    shutil.copy(packages["cnn"].file, folder / "cnn.mxq")
    with Server(folder) as running:
        yield running, npumake.load(folder / "lm.mxq")
    assert "Traceback" not in running.printed, running.printed


def post(server, path, body):
    with closing(HTTPConnection(server.addresses["http"])) as connection:
        connection.request("POST", f"/v2/models/{path}", json.dumps(body))
        response = connection.getresponse()
        return response, response.read().decode()


def test_the_text_is_that_of_the_loaded_model_whole_and_in_pieces(writer):
    server, model = writer
    pieces = [*model.generate("The", max_new_tokens=20, temperature=1, seed=3, chat=True)]
    body = {"id": "7", "text_input": "The", "max_tokens": 20, "parameters": {"temperature": 1, "seed": 3, "chat": True}}
    identity = {"model_name": "lm", "model_version": "1", "id": "7"}
    assert json.loads(post(server, "lm/generate", body)[1]) == identity | {"text_output": "".join(pieces)}
    response, events = post(server, "lm/versions/1/generate_stream", body)
    assert response.getheader("Content-Type").startswith("text/event-stream") and len(pieces) > 1
    sent = [json.loads(each.removeprefix("data: ")) for each in events.split("\n\n")[:-1]]
    assert sent == [identity | {"text_output": piece} for piece in pieces]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_infer_gives_the_logits_of_any_count_of_tokens(writer, protocol):
    (server, model), ids = writer, {"input_ids": np.arange(11)[None]}
    with server.client(protocol) as client:
        assert identical(arrays_of(client.infer("lm", inputs_for(client, ids))), model.run(ids))


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        ("lm/generate", {"prompt": "a"}, "text_input"),
        ("lm/generate", {"text_input": "a", "parameters": {"max_tokens": "many"}}, "max_tokens"),
        ("lm/generate", {"text_input": "a", "parameters": {"temperature": -1}}, "temperature"),
        ("lm/generate_stream", {"text_input": "a" * 49}, "cache holds 48"),
        ("cnn/generate", {"text_input": "a"}, "not a language model"),
    ],
)
def test_a_bad_request_is_refused_before_any_text(writer, path, body, said):
    response, text = post(writer[0], path, body)
    assert response.status == 400 and said in json.loads(text)["error"]
