"""A tiny random wav2vec2: CTC decoding, `npumake run`, and the word error rate in a build."""

import json
import re

import numpy as np
import pytest
import yaml

import npumake
from commands import npumake as command
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.gates import failed_gates
from npumake.config.settings import Settings
from npumake.evaluate.metrics.wer import plain_words
from npumake.graph.alphabet import Alphabet
from npumake.graph.mblt import load_mblt
from npumake.package.mxq import load_mxq
from speakers import RATE, save_clips, saved_wav2vec2

MANIFEST = {
    "model": "model",
    "targets": ["aries-rb"],
    "inputs": {"input_values": {"shape": [1, RATE]}},
    "calibration": {"data": "clips"},
    "evaluation": {"data": "clips", "labels": "said.tsv"},
}
PACKAGE = "build/ears/aries-rb/model.mxq"


def in_transformers(model, processor, clip):
    """The float model's text, for the clip repeated to fill the window, without the special tokens."""
    import soundfile

    sound = soundfile.read(clip, dtype="float32")[0]
    logits = model(**processor(np.resize(sound, RATE), sampling_rate=RATE, return_tensors="pt")).logits[0]
    return re.sub("<.*?>", "", processor.decode(logits[: round(len(logits) * len(sound) / RATE)].argmax(1)))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A built project, and each clip's float text and transcript. The latter has a word more at either end."""
    folder = tmp_path_factory.mktemp("wav2vec2")
    model, clips = saved_wav2vec2(folder / "model"), sorted(save_clips(folder / "clips").iterdir())
    processor = pytest.importorskip("transformers").AutoProcessor.from_pretrained(folder / "model")
    texts = {clip: in_transformers(model, processor, clip) for clip in clips}
    said = {clip: f"Well, {text.lower()} indeed." for clip, text in texts.items()}
    (folder / "said.tsv").write_text("".join(f"{clip.name}\t{text}\n" for clip, text in said.items()))
    (folder / "ears.yaml").write_text(yaml.safe_dump(MANIFEST))
    command("build", cwd=folder)
    return folder, texts, said


def metric_in(folder):
    return json.loads((folder / "build/ears/aries-rb/eval.json").read_text())["metric"]


def rate(truths, texts):
    jiwer = pytest.importorskip("jiwer")
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.ReduceToListOfListOfWords()])
    return 100 * jiwer.wer([*truths], [*texts], plain, plain)


@pytest.mark.slow
def test_the_rates_are_those_of_jiwer_on_the_texts_of_transformers_and_of_the_package(project):
    folder, texts, said = project
    metric, loaded = metric_in(folder), npumake.load(folder / PACKAGE)
    assert metric["name"] == "wer" and 0 < metric["float"] == pytest.approx(rate(said.values(), texts.values()))
    assert metric["quantized"] == pytest.approx(rate(said.values(), map(loaded.transcribe, texts)))
    assert metric["drop"] == pytest.approx(metric["quantized"] - metric["float"])


@pytest.mark.slow
def test_run_prints_a_clips_text_and_a_line_for_each_of_a_folder(project):
    folder, texts, _ = project
    heard = [npumake.load(folder / PACKAGE).transcribe(clip) for clip in texts]
    assert all(heard) and command("run", PACKAGE, "clips/0.wav", cwd=folder) == f"{heard[0]}\n"
    lines = command("run", PACKAGE, "clips", "--output", "out", cwd=folder).splitlines()
    assert lines == [f"clips/{clip.name}\t{text}" for clip, text in zip(texts, heard, strict=True)]
    assert (folder / "out/5.heard.txt").read_text() == f"{heard[5]}\n"
    assert "--top: a speech model has no use" in command("run", PACKAGE, "clips", "--top", 1, cwd=folder, status=2)


@pytest.mark.slow
def test_without_transcripts_the_package_is_scored_against_the_float_model(project):
    folder, texts, _ = project
    mblt, package = load_mblt((folder / PACKAGE).with_suffix(".mblt")), load_mxq(folder / PACKAGE)
    metric = api.evaluate(mblt, package, Settings(), Evaluation(Data((folder / "clips",)), metric="wer"), 1).metric
    score, heard = metric.scores["wer"], map(npumake.load(folder / PACKAGE).transcribe, texts)
    assert not metric.labelled
    assert (score.float_model, score.quantized) == pytest.approx((0, rate(texts.values(), heard)))


def test_ctc_drops_repeats_and_blanks_and_reads_only_the_clips_frames():
    scores = np.eye(4)[None, [1, 2, 2, 0, 2, 1, 1, 3, 3, 2]]
    alphabet = Alphabet(["", " ", "A", "B"])
    assert (alphabet.spell(scores, 1), alphabet.spell(scores, 0.8)) == ("AA BA", "AA B")


def test_words_are_compared_without_case_and_punctuation():
    assert plain_words("  It's twenty-one, STRASSE/Straße! ") == "its twenty one strasse strasse"
    assert plain_words("你好。ok") == "你 好 ok"


@pytest.mark.parametrize(
    ("limits", "quantized", "failed"),
    [
        ({"max_accuracy_drop": 2, "min_accuracy": 79}, 21, []),
        ({"max_accuracy_drop": 2, "min_accuracy": 79}, 23, ["max_accuracy_drop", "min_accuracy"]),
        ({}, 39, []),
        ({}, 41, ["max_accuracy_drop"]),
    ],
)
def test_gates_take_a_higher_rate_as_worse(limits, quantized, failed):
    metric = {"name": "wer", "float": 20, "quantized": quantized, "drop": quantized - 20}
    assert sorted(failed_gates(limits, {"metric": metric})) == failed


def test_min_accuracy_needs_transcripts():
    metric = {"name": "wer", "float": 0, "quantized": 1, "drop": 1, "labelled": False}
    assert "unknown without labels" in failed_gates({"min_accuracy": 0}, {"metric": metric})["min_accuracy"]
