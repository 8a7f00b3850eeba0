"""Transformers' decoders: tiny random ones of each kind, and the real ones on WikiText."""

import json

import numpy as np
import pytest
import yaml

import npumake
from commands import npumake as command
from decoders import END, byte_tokenizer, prose, save_decoder, save_text
from harness import onnxruntime_of, sqnr
from npumake.errors import NpumakeError, NpumakeWarning

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "max_position_embeddings": 80}
LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2}
WINDOWED = LLAMA | {"sliding_window": 8, "pad_token_id": 0}
ALTERNATING = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}
KINDS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama": LLAMA | {"tie_word_embeddings": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "mistral": LLAMA | {"num_key_value_heads": 1, "sliding_window": 20},
    "qwen2": LLAMA,
    "qwen3": LLAMA | {"head_dim": 16},
    "gemma3_text": ALTERNATING | {"head_dim": 16, "final_logit_softcapping": 5.0},
    "phi3": WINDOWED | {"partial_rotary_factor": 0.5},
    "exaone4": ALTERNATING,
    "cohere2": ALTERNATING,
    "gemma2": WINDOWED | {"head_dim": 16, "attn_logit_softcapping": 2.0},
    "gpt_neox": {"intermediate_size": 48},
}


def saved(folder, kind, **config):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    known = {"vocab_size": 257, "eos_token_id": 256, "bos_token_id": 256, "initializer_range": 0.15}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **known | config))
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), eos_token=END).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def compile(model, folder, target="aries-rb"):
    config, output = {"llm": {"cache_length": 64, "prefill_chunk": 8, "passage_length": 32}}, folder / "m.mxq"
    text = save_text(folder / "text")
    npumake.compile(model, calib_data_path=text, target_device=target, compile_config=config, output=output)
    return output


@pytest.mark.parametrize(("kind", "target"), [*((kind, "aries-rb") for kind in KINDS), ("gemma3_text", "regulus-ra")])
def test_each_kind_follows_transformers_past_its_passages_and_its_window(tmp_path, kind, target):
    import torch

    model = saved(tmp_path / "model", kind, **SIZES | KINDS[kind])
    tokens = np.array([byte_tokenizer().encode(prose(1)).ids[:64]])
    logits = npumake.load(compile(tmp_path / "model", tmp_path, target)).run({"input_ids": tokens})["logits"]
    assert sqnr(model(torch.from_numpy(tokens)).logits.detach().numpy(), logits) > 30


def test_a_model_in_memory_gives_the_package_of_its_folder(tmp_path):
    model = saved(tmp_path / "model", "llama", **SIZES | LLAMA)
    assert compile(tmp_path / "model", tmp_path).read_bytes() == compile(model, tmp_path).read_bytes()


def test_what_cannot_be_recorded_is_refused_with_its_place(tmp_path):
    saved(tmp_path / "model", "mixtral", **SIZES | LLAMA)
    with pytest.raises(NpumakeError, match=r'calls \w+ in "model.layers.0.mlp.*", which cannot be compiled with a KV'):
        compile(tmp_path / "model", tmp_path)


def test_longrope_ends_the_cache_where_its_frequencies_would_change(tmp_path):
    factors = {"short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [4.0] * 4}
    config = {"original_max_position_embeddings": 40, "rope_parameters": {"rope_type": "longrope", **factors}}
    saved(tmp_path / "model", "phi3", **SIZES | WINDOWED | config)
    with pytest.warns(NpumakeWarning, match="shortened to the model's 40 positions"):
        assert npumake.load(compile(tmp_path / "model", tmp_path)).cache_length == 40


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "bits", "limit"),
    [("distilbert/distilgpt2", 8, 3), *(("HuggingFaceTB/SmolLM2-135M-Instruct", *each) for each in ((8, 3), (4, 20)))],
)
def test_a_real_model_keeps_its_perplexity(shared, tmp_path, model, bits, limit):
    text = (shared / "data/wikitext2/test_200k.txt").read_text(encoding="utf-8")
    (tmp_path / "calib.txt").write_text(text[: len(text) // 2], encoding="utf-8")
    (tmp_path / "test.txt").write_text(text[len(text) // 2 :], encoding="utf-8")
    manifest = {
        "model": f"hf://{model}",
        "targets": ["aries-rb"],
        "compile": {"llm": {"cache_length": 256}, "quantization": {"weight_bits": bits}},
        "calibration": {"data": "calib.txt"},
        "evaluation": {"data": "test.txt", "samples": 8},
        "gates": {"max_perplexity_increase": limit, "min_npu_share": 0.95},
    }
    (tmp_path / "lm.yaml").write_text(yaml.safe_dump(manifest))
    command("build", cwd=tmp_path)
    assert json.loads((tmp_path / "build/lm/aries-rb/eval.json").read_text())["metric"]["float"] < 80


@pytest.mark.long
def test_a_model_of_over_2_gb_goes_through_every_format(tmp_path):
    save_decoder(tmp_path / "big.onnx", width=2048, hidden=8192, layers=9, head_size=64)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) > 2**31
    (tmp_path / "llm.yaml").write_text("llm: {cache_length: 32, prefill_chunk: 4}")
    save_text(tmp_path / "text", words=40)
    parse = ("--model", "big.onnx", "--target-device", "aries-rb", "--compile-config", "llm.yaml")
    command("parse", *parse, "--output", "big.mblt", cwd=tmp_path)
    command("quantize", "--mblt", "big.mblt", "--calib-data-path", "text", "--output", "big.mxq", cwd=tmp_path)
    feeds = {"input_ids": np.array([byte_tokenizer().encode(prose(0)).ids[:24]]), "position_ids": np.arange(24)[None]}
    logits = npumake.load(tmp_path / "big.mxq").run({"input_ids": feeds["input_ids"]})["logits"]
    assert sqnr(onnxruntime_of(tmp_path / "big.onnx")(feeds)["logits"], logits) > 20
