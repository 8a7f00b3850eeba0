"""The calls of the vendor's tutorials for BERT, language models and speech, on tiny random Transformers models."""

import json
from pathlib import Path

import numpy as np
import pytest

import npumake
from decoders import END, byte_tokenizer
from harness import sqnr
from npumake import qb
from npumake.errors import ConfigError, NpumakeError
from npumake.qb import runtime
from speakers import saved_whisper

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]
WIDTH, POSITIONS = 32, 20
SIZES = {"hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calib").mkdir()
    (torch := pytest.importorskip("torch")).manual_seed(0)
    with torch.no_grad():
        yield torch


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def bert(transformers):
    config = transformers.BertConfig(vocab_size=50, max_position_embeddings=POSITIONS, initializer_range=0.15, **SIZES)
    return transformers.BertModel(config).eval()


def launched(path):
    (config := runtime.ModelConfig()).set_single_core_mode(1)
    (model := runtime.Model(path, config)).launch(runtime.Accelerator())
    return model


def open_feeds(torch):
    ids = torch.randint(50, (1, 6))
    tensors = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
    feeds = {name: qb.wrap_tensor(name, each) for name, each in tensors.items()}
    for each in feeds.values():
        each.src_shape[1].set_dynamic()
    qb.set_attention_mask(feeds["attention_mask"], "padding_mask")
    return feeds


def test_an_encoder_takes_embeddings_of_any_length(torch, bert):
    for length in range(2, 18):
        np.save(f"calib/{length}.npy", bert.embeddings(torch.randint(50, (1, length))))
    model = launched(qb.mxq_compile(bert, backend="torch", feed_dict=open_feeds(torch), calib_data_path="calib"))
    assert model.get_model_input_shape() == [(1, -1, WIDTH)]
    assert model.get_model_output_shape() == [(1, WIDTH), (1, -1, WIDTH)]
    assert model.get_input_buffer_info()[0].max_width == POSITIONS
    for length in (1, 7, POSITIONS):
        ids = torch.randint(50, (1, length))
        expected, (pooled, states) = bert(ids), model.infer([bert.embeddings(ids).numpy()])
        assert min(sqnr(expected.pooler_output, pooled), sqnr(expected.last_hidden_state, states)) > 28
    for shape, message in (((1, 21, WIDTH), "has 21 tokens, but .* at most 20"), ((1, 5, 7), r"give \[1, -1, 32\]")):
        with pytest.raises(NpumakeError, match=message):
            model.infer(np.zeros(shape, np.float32))


def test_with_offload_an_encoder_takes_ids_of_any_length(torch, bert):
    for length in range(2, 18):
        ids = torch.randint(50, (1, length)).numpy()
        np.savez(f"calib/{length}.npz", input_ids=ids, token_type_ids=ids * 0)
    qb.mblt_compile(bert, "bert.mblt", backend="torch", feed_dict=open_feeds(torch), cpu_offload=True)
    model, ids = npumake.load(qb.mxq_compile("bert.mblt", calib_data_path="calib")), torch.randint(50, (1, 9))
    outputs = model.run({"input_ids": ids.numpy(), "token_type_ids": ids.numpy() * 0})
    assert sqnr(bert(ids).last_hidden_state, outputs["last_hidden_state"]) > 28


def test_a_network_whose_mask_does_not_hide_padding_is_refused(torch):
    class Averaging(torch.nn.Linear):
        def forward(self, x, attention_mask):
            return super().forward(x).mean(1)

    x = qb.wrap_tensor("x", torch.randn(1, 6, 4))
    x.src_shape[1].set_dynamic()
    with pytest.raises(ConfigError, match='padding that "attention_mask" hides still changes'):
        qb.mblt_compile(Averaging(4, 4), "x.mblt", feed_dict={"x": x, "attention_mask": torch.ones(1, 6)})
    with pytest.raises(ConfigError, match="mark the mask with  set_attention_mask"):
        qb.mblt_compile(torch.nn.Linear(4, 4), "x.mblt", feed_dict={"input": x})


def test_a_named_language_model_with_4_bits_and_a_rotation(torch, transformers):
    config = transformers.LlamaConfig(vocab_size=257, max_position_embeddings=POSITIONS, eos_token_id=256, **SIZES)
    (llama := transformers.LlamaForCausalLM(config).eval()).save_pretrained("llama")
    transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), eos_token=END).save_pretrained("llama")
    table = llama.get_input_embeddings().weight
    np.save("calib/text.npy", table[torch.randint(256, (1, 300))])
    path = qb.mxq_compile(
        model="llama",
        backend="torch",
        calib_data_path="calib",
        llm_config=qb.LlmConfig(apply=True),
        bit_config={"transformer": {"weight": dict.fromkeys(("query", "key", "output", "ffn", "head"), 4)}},
        equivalent_transformation_config={"spin_r1": {"apply": True}},
        hf_config={"library": "transformers", "model_args": (), "model_kwargs": {"trust_remote_code": True}},
    )
    (rotation,), ids = torch.jit.load("spinWeight/model/R1/global_rotation.pth").parameters(), torch.arange(9)[None]
    assert sqnr(llama(ids).logits, launched(path).infer((table @ rotation)[ids].numpy(), None, 0)[0]) > 15


def test_whispers_encoder_takes_frames_first(torch):
    whisper, features = saved_whisper(Path("whisper")), torch.randn(9, 1, 16, 100)
    for number, each in enumerate(features[1:]):
        np.save(f"calib/{number}.npy", each.transpose(1, 2))
    qb.mblt_compile(whisper, "e.mblt", backend="hf", target="encoder", feed_dict={"input_features": features[0]})
    model = launched(qb.mxq_compile("e.mblt", calib_data_path="calib"))
    (states,) = model.infer(features[0].transpose(1, 2).numpy())
    assert sqnr(whisper.model.encoder(features[0]).last_hidden_state, states) > 28


def test_whispers_decoder_takes_hidden_states(torch):
    whisper, names = saved_whisper(Path("whisper")), ["decoder_hidden_states", "encoder_hidden_states"]

    def sample(length):
        ids, features, decoder = torch.randint(256, (1, length)), torch.randn(1, 16, 100), whisper.model.decoder
        rows = decoder.embed_tokens(ids) + decoder.embed_positions.weight[:length]
        logits = whisper(features, decoder_input_ids=ids).logits
        return rows.numpy(), whisper.model.encoder(features).last_hidden_state.numpy(), logits

    paths = [[f"calib/{length}_{name}.npy" for name in names] for length in range(5, 21, 2)]
    for files, length in zip(paths, range(5, 21, 2), strict=True):
        for file, array in zip(files, sample(length), strict=False):
            np.save(file, array)
    info = {"input names": names, "input shapes": [[1, -1, WIDTH], [1, 50, WIDTH]]}
    Path("list.json").write_text(json.dumps({"info": info, "calib paths": paths, "metadata": []}))
    qb.mblt_compile(whisper, "d.mblt", backend="hf", target="decoder")
    model = launched(qb.mxq_compile("d.mblt", calib_data_path="list.json", llm_config=qb.LlmConfig(apply=True)))
    for rows, encoded, expected in (sample(6), sample(6)):
        logits = [model.infer([rows[:, start:end], encoded], None, start)[0] for start, end in ((0, 5), (5, 6))]
        assert sqnr(expected, np.concatenate(logits, axis=1)) > 25
    with pytest.raises(NpumakeError, match=r"run it with  qbruntime\.Model"):
        npumake.load("tmp.mxq")
