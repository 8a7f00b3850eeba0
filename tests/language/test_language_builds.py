"""Language models in manifests, the nightly run and qb Compiler's settings."""

import json
import string
from contextlib import chdir

import numpy as np
import pytest
import yaml

from commands import npumake
from decoders import PASSAGE, byte_tokenizer, prose, save_decoder, save_text
from harness import onnxruntime_of
from nets import small_cnn
from npumake import qb
from npumake.errors import ConfigError, collected_warnings
from npumake.fleet.manifest.reader import read_manifest
from npumake.package.mxq import load_mxq
from npumake.report.package import describe_package

MANIFEST = {
    "model": "llama.onnx",
    "targets": ["aries-rb"],
    "preset": "llm",
    "compile": {"llm": {"cache_length": 32, "prefill_chunk": 8}},
    "calibration": {"data": "calib"},
    "evaluation": {"data": "test", "metric": "perplexity", "samples": 4},
    "gates": {"max_perplexity_increase": 20},
}


@pytest.fixture
def project(tmp_path):
    save_decoder(tmp_path / "llama.onnx")
    save_text(tmp_path / "calib")
    save_text(tmp_path / "test", seed=1)
    with chdir(tmp_path):
        yield tmp_path


def write_manifest(project, **keys):
    (project / "lm.yaml").write_text(yaml.safe_dump(MANIFEST | keys))
    return project / "lm.yaml"


def likely_text(project):
    """Four passages in which each letter is the one that the model finds likeliest."""
    run, tokenizer = onnxruntime_of(project / "llama.onnx"), byte_tokenizer()
    letters = np.array(tokenizer.encode(string.ascii_letters + string.digits).ids)
    passages = np.repeat(letters[:4, None], PASSAGE, axis=1)
    for tokens in passages:
        for place in range(1, PASSAGE):
            logits = run({"input_ids": tokens[None], "position_ids": np.arange(PASSAGE)[None]})["logits"]
            tokens[place] = letters[logits[0, place - 1, letters].argmax()]
    return tokenizer.decode(passages.ravel().tolist())


def float_perplexity(project, text):
    run, surprises = onnxruntime_of(project / "llama.onnx"), []
    for tokens in np.reshape(byte_tokenizer().encode(text).ids, (4, 1, PASSAGE)):
        odds = np.exp(run({"input_ids": tokens, "position_ids": np.arange(PASSAGE)[None]})["logits"][0, :-1])
        surprises += [-np.log(row[token] / row.sum()) for row, token in zip(odds, tokens[0, 1:], strict=True)]
    return np.exp(np.mean(surprises))


@pytest.mark.slow
def test_perplexity_is_measured_gated_and_watched(project):
    write_manifest(project)
    (project / "test/text.txt").write_text(text := likely_text(project))
    assert "perplexity" in npumake("build")
    metric = json.loads((project / "build/lm/aries-rb/eval.json").read_text())["metric"]
    assert metric["float"] == pytest.approx(float_perplexity(project, text), rel=1e-4)
    assert metric["drop"] == pytest.approx(100 * (metric["quantized"] / metric["float"] - 1)) and metric["drop"]
    analysis = json.loads(npumake("analyze", "lm.yaml", "--json", "--samples", 2, "--trials", 1))
    assert sorted(each["name"] for each in analysis["evaluation"]["worst_samples"]) == [
        f"passage {n}" for n in range(4)
    ]
    assert [each["error"] for each in analysis["advice"] + analysis["tried_in_vain"]] == [None]
    npumake("baseline", "--output", "baseline.json")

    (project / "test/text.txt").write_text(f"{text[:-3]}???")  # An end that the model finds less likely.
    write_manifest(project, gates={"max_perplexity_increase": -50})
    assert "gate max_perplexity_increase: perplexity rose by" in npumake("build", status=1)
    steps = json.loads((project / "build/report.json").read_text())["steps"]
    assert {step["stage"] for step in steps if step["status"] != "cached"} == {"eval"}
    assert "perplexity" in npumake("regress", "--baseline", "baseline.json", status=1)

    save_text(project / "test", seed=1)
    assert "scores near chance" in npumake("build", status=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gates": {"max_accuracy_drop": 1}}, "use max_perplexity_increase"),
        ({"evaluation": {"metric": "top1"}}, "scored by its perplexity"),
        ({"export": "qdq"}, "not for a model with a KV cache"),
        ({"compile": {"llm": None}}, "perplexity is for a language model"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(project, keys, message):
    with pytest.raises(ConfigError, match=message):
        read_manifest(write_manifest(project, **keys))


def test_the_vendors_second_step_cannot_add_a_cache(project):
    (project / "cnn.onnx").write_bytes(small_cnn().SerializeToString())
    qb.mblt_compile("cnn.onnx", "cnn.mblt", "aries-rb", device="cpu")
    with pytest.raises(ConfigError, match="without a KV cache"):
        qb.mxq_compile("cnn.mblt", config_preset="llm", calib_data_path="calib")


def test_the_vendors_settings_map_onto_ours(project):
    llm = qb.LlmConfig(apply=True, attributes={"max_cache_length": 48, "max_core_data_length": 4})
    bits = qb.BitConfig(transformer={"weight": {"ffn": 4, "value": 16}})
    with collected_warnings():
        qb.mblt_compile("llama.onnx", "lm.mblt", "aries-rb", config_preset="llm_fast", llm_config=llm)
        summary = describe_package(
            load_mxq(project / qb.mxq_compile("lm.mblt", calib_data_path="calib", bit_config=bits))
        ).to_json()
    assert (summary["language"]["cache_length"], summary["language"]["prefill_chunk"]) == (48, 4)
    assert (summary["weights"][4], summary["weights"][16]) == (15360, 1024)


@pytest.mark.slow
def test_the_count_of_passages_does_not_limit_the_files(project):
    for number in range(6):
        (project / f"calib/{number}.txt").write_text(prose(number, words=10), encoding="utf-8")
    write_manifest(project, calibration={"data": "calib", "samples": 4})
    assert "2 built" in npumake("build", "--until", "stats")
