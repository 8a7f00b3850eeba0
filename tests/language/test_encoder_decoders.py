"""Whisper and T5, tiny and random: an encoder and a cached decoder in one package."""

import json

import numpy as np
import pytest

import npumake
from commands import npumake as command
from decoders import byte_tokenizer, prose
from harness import sqnr
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import InputSetting, Settings
from npumake.data.samples import Reader
from npumake.errors import ConfigError, NpumakeError
from npumake.graph.bundled_preprocessing import with_bundled_preprocessing
from npumake.graph.language import TEXT_SPACING
from npumake.graph.session import Session
from npumake.package.mxq import load_mxq
from speakers import ENGLISH, GERMAN, RATE, START, save_clips, saved_t5, saved_whisper, sound

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    model, clips = saved_whisper(folder / "model"), save_clips(folder / "clips")
    npumake.compile(folder / "model", calib_data_path=clips, target_device="aries-rb", output=folder / "m.mxq")
    return model, folder


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    model, config = saved_t5(folder / "model"), {"llm": {"cache_length": 32, "prefill_chunk": 4, "passage_length": 24}}
    (folder / "text.txt").write_text("\n".join(prose(seed, 2 + seed % 4) for seed in range(8)), encoding="utf-8")
    options = {"calib_data_path": folder / "text.txt", "input_shapes": {"input_ids": [1, 40]}, "compile_config": config}
    for target in ("aries-rb", "regulus-ra"):
        npumake.compile(folder / "model", target_device=target, output=folder / f"{target}.mxq", **options)
    return model, folder


def features_of(folder, clip):
    import soundfile
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder / "model")
    return extractor(soundfile.read(clip)[0], sampling_rate=RATE, return_tensors="pt").input_features


def greedy(model, features):
    return model.generate(features, task="transcribe")


def in_transformers(model, inputs):
    import torch

    return model(**{name: torch.as_tensor(each) for name, each in inputs.items()}).logits.detach().numpy()


def test_whisper_is_calibrated_on_copies_of_what_transformers_decodes(whisper):
    model, folder = whisper
    graph = api.import_model(folder / "model", {}, None, 1)
    reader = Reader(graph, with_bundled_preprocessing(Settings(), graph.metadata))
    for sample in reader.samples(Data((folder / "clips",), 3)):
        tensors, written = reader.prepare(sample).tensors, greedy(model, features_of(folder, sample.file))[0].tolist()
        first = tensors["decoder_input_ids"][tensors["position_ids"] < TEXT_SPACING].tolist()
        assert first[0] == START and first[1] in (ENGLISH, GERMAN) and first[4:] == written[:14]
    # A copy sees nothing of the one before it.
    twice = {"decoder_input_ids": np.tile(first[:3], 8)[None], "position_ids": np.arange(24)[None]}
    twice["position_ids"] = twice["position_ids"] // 3 * TEXT_SPACING + twice["position_ids"] % 3
    logits = Session(graph).run(tensors | twice)["logits"][0]
    np.testing.assert_allclose(logits[-3:], logits[:3], atol=1e-4)


def test_whisper_follows_transformers_and_each_clip_replaces_the_last(whisper):
    model, folder = whisper
    loaded, tokens = npumake.load(folder / "m.mxq"), np.random.default_rng(0).integers(256, size=(1, 24))
    for name in ("0.wav", "4.wav"):
        heard = {"input_features": features_of(folder, folder / "clips" / name).numpy()}
        logits = loaded.run(heard | {"decoder_input_ids": tokens})["logits"]
        assert sqnr(in_transformers(model, heard | {"decoder_input_ids": tokens}), logits) > 30
    (context := loaded.context()).start(heard)
    np.testing.assert_array_equal(np.concatenate([context.feed([each]) for each in tokens[0]]), logits[0])
    entry_points = load_mxq(folder / "m.mxq").entry_points
    assert [*entry_points] == ["encode", "prefill", "decode"]
    assert all(each.figures["single"].npu_mac_share == 1 for each in entry_points.values())
    assert entry_points["decode"].figures["single"].macs < entry_points["encode"].figures["single"].macs / 10


def test_whisper_writes_what_transformers_does_and_a_long_clip_in_windows(whisper, tmp_path):
    import soundfile

    model, folder = whisper
    loaded, clip = npumake.load(folder / "m.mxq"), folder / "clips/1.wav"
    expected = byte_tokenizer().decode(greedy(model, features_of(folder, clip))[0].tolist()[:8]).strip()
    assert expected and (text := loaded.transcribe(clip)).startswith(expected)
    soundfile.write(tmp_path / "long.flac", sound(1, 2.5), RATE)
    assert len(loaded.transcribe(tmp_path / "long.flac")) > len(text)
    with pytest.raises(ConfigError, match="not text"):
        loaded.generate("a")
    with pytest.raises(NpumakeError, match=r"start\(inputs\)"):
        loaded.context().feed([1])


def test_a_build_scores_the_text_that_run_prints_against_that_of_transformers(whisper):
    import jiwer

    model, folder = whisper
    data = "calibration: {data: clips}\nevaluation: {data: clips, metric: wer}"
    (folder / "ears.yaml").write_text(f"model: model\ntargets: [aries-rb]\n{data}")
    command("build", cwd=folder)
    printed = command("run", "build/ears/aries-rb/model.mxq", "clips", cwd=folder)
    clips, ours = zip(*(line.split("\t") for line in printed.splitlines() if "\t" in line), strict=True)
    theirs = [byte_tokenizer().decode(greedy(model, features_of(folder, folder / c))[0].tolist()) for c in clips]
    result = json.loads((folder / "build/ears/aries-rb/eval.json").read_text())
    assert len(clips) == 6 and result["agreement"] > 90
    assert result["metric"]["quantized"] == pytest.approx(100 * jiwer.wer(theirs, [*ours]))


@pytest.mark.parametrize("target", ["aries-rb", "regulus-ra"])
def test_t5_follows_transformers_on_a_text_of_any_length(t5, target):
    (model, folder), tokens = t5, np.random.default_rng(0).integers(256, size=(1, 32))
    loaded = npumake.load(folder / f"{target}.mxq")
    for words in (2, 5):
        inputs = {"input_ids": np.array([loaded.encode(prose(20, words))]), "decoder_input_ids": tokens}
        assert sqnr(in_transformers(model, inputs), loaded.run(inputs)["logits"]) > 30


def test_generate_gives_the_greedy_answer_of_t5(t5):
    loaded, tokens = npumake.load(file := t5[1] / "aries-rb.mxq"), [0]
    for _ in range(6):
        inputs = {"input_ids": np.array([loaded.encode("a line")]), "decoder_input_ids": np.array([tokens])}
        tokens.append(int(loaded.run(inputs)["logits"][0, -1].argmax()))
    printed = command("generate", file, "--prompt", "a line", "--max-new-tokens", 6)
    assert printed.strip() and printed == byte_tokenizer().decode(tokens[1:]) + "\n"
    assert [*json.loads(command("inspect", file, "--json"))["entry_points"]] == ["encode", "prefill", "decode"]
    with pytest.raises(NpumakeError, match="has 41 tokens, but the package's encoder takes 40"):
        loaded.generate("a" * 41)


def test_only_the_encoders_shapes_may_be_set(t5):
    with pytest.raises(ConfigError, match='"attention_mask" cannot be set'):
        api.import_model(t5[1] / "model", {"attention_mask": InputSetting(value=1)}, None, 1)
