"""Sentences, from text files and tables through a tokenizer to a package and its score."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from sample_reading import imported, tensors_of
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import npumake
from commands import npumake as command
from nets import Net
from npumake import ConfigError, NpumakeError, api
from npumake.config.data import Data
from npumake.data.labels import labels_from_sentences
from npumake.data.samples import Reader, Sample
from npumake.data.sentences import read_sentences

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "good", "bad", "film"]
BERT = {"token_type_ids": [1, 6], "attention_mask": [1, 6], "input_ids": [1, 6]}
REVIEWS = "sentence\tlabel\ngood film\t1\nbad film\t0\nbad bad good\t0\ngood\t0\n"


def write_tokenizer(file, words=WORDS, **padding):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    if padding:
        tokenizer.enable_padding(**padding)
    file.parent.mkdir(exist_ok=True)
    tokenizer.save(str(file))
    return file


def sentiment(inputs=BERT, dtype=np.int64):
    """Class 1 where "good" outnumbers "bad"."""
    net = Net()
    *others, ids = (net.input(name, shape, dtype) for name, shape in inputs.items())
    embedded = net.Gather(np.eye(8), ids)
    for name in others:
        counted = net.Cast(net.ReduceMax(name, keepdims=0), to=onnx.TensorProto.FLOAT)
        embedded = net.Add(embedded, net.Mul(counted, 0.01))
    weights = np.tile(np.eye(8)[[5, 4]], inputs[ids][-1])
    return net.model(net.Gemm(net.Reshape(embedded, [-1, weights.shape[1]]), weights, transB=1, out="logits"))


def tokens(folder, name, text, model=None, padding=None, **options):
    (folder / name).write_text(text)
    step = {"op": "tokenize", "tokenizer": str(write_tokenizer(folder / "tokenizer.json", **padding or {})), **options}
    return tensors_of(imported(model or sentiment(), folder), folder, preprocessing=[step])


def listed(tensors):
    return {name: array.tolist() for name, array in tensors.items()}


def test_lines_are_padded_and_truncated(tmp_path):
    short, long = tokens(tmp_path, "lines.TXT", "\ufeffgood film\r\n \r\nbad odd bad bad good good")
    assert listed(short) == {
        "input_ids": [[1, 4, 6, 2, 3, 3]],
        "attention_mask": [[1, 1, 1, 1, 0, 0]],
        "token_type_ids": [[0] * 6],
    }
    assert (long["input_ids"].tolist(), long["attention_mask"].tolist()) == ([[1, 5, 0, 5, 5, 2]], [[1] * 6])


def test_a_pair_gets_its_token_types(tmp_path):
    (pair,) = tokens(tmp_path, "pairs.csv", "Second,First\nbad,good\n", column=["first", "second"])
    assert (pair["input_ids"].tolist(), pair["token_type_ids"].tolist()) == ([[1, 4, 2, 5, 2, 3]], [[0, 0, 0, 1, 1, 0]])


def test_the_model_sets_names_types_and_length_and_the_tokenizer_its_padding(tmp_path):
    model = sentiment({"position_ids": [2, 5], "x": [2, 5]}, np.int32)
    (found,) = tokens(tmp_path, "a.txt", "good", model, {"length": 128, "pad_id": 7, "direction": "left"})
    assert listed(found) == {"x": [[7, 7, 1, 4, 2]] * 2, "position_ids": [[0, 1, 2, 3, 4]] * 2}
    assert found["x"].dtype == np.int32


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"past": [1, 6], "input_ids": [1, 6]}, 'the model takes "past", "input_ids"'),
        ({"attention_mask": [1, 9], "input_ids": [1, 6]}, "needs inputs of one length"),
        ({"input_ids": [1, 1]}, "no room for text"),
    ],
)
def test_inputs_that_text_cannot_fill_are_named(tmp_path, inputs, said):
    with pytest.raises(ConfigError, match=said):
        tokens(tmp_path, "a.txt", "good", sentiment(inputs))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glue.tsv", 'sentence\tlabel\n"fine", it is \t1\nno; "never\t0\n'),
        ("excel.tsv", '\ufeffSentence\tLabel\r\n"""fine"", it is"\t1\r\n\t\r\n"no; ""never"\t0\r\n'),
        ("pandas.csv", ',label,text\n0,1.0,"""fine"", it is"\n1,0.0,"no; ""never"\n'),
        ("titled.CSV", 'Text\n\nTEXT;class;\n"""fine"", it is";1;\n;;\nTEXT;class;\n"no; ""never";0,0;'),
        ("spaced.csv", 'label, label_text, text \r1, good, """fine"", it is" \r0, bad, no; "never\r'),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_samples(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    sentences = read_sentences(tmp_path / name, [])
    assert [each.texts for each in sentences] == [('"fine", it is',), ('no; "never',)]
    assert labels_from_sentences([Sample(tmp_path / name, 0, each) for each in sentences]) == [1, 0]


def test_a_total_is_no_sample(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\ntotal,1\nTotal,1\n")
    with pytest.warns(npumake.NpumakeWarning, match=r"a\.csv:3: the last row is taken for a total"):
        assert [each.line for each in read_sentences(tmp_path / "a.csv", [])] == [2]


def test_quotes_in_a_tsv_do_not_swallow_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('sentence\tlabel\n"open\t1\nclose"\t0\n')
    assert [each.texts for each in read_sentences(tmp_path / "a.tsv", [])] == [('"open',), ('close"',)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("review,label\ngood,1\n", r'(?s): has no header with the title "sentence" or "text".*column: TITLE'),
        ("text,sentence\ngood,bad\n", ":1: 2 columns could hold the text"),
        ("text,label\ngood, but long,1\n", ": line 2: more cells than the header"),
        ('text,label\ngood,1\n"bad,0\ngood,1\n', ":3: is not a row of a table"),
        ("text,label\ngood,1\n,0\n", ": line 3: the text is empty"),
        ("text,label\ngood,positive\n", r':2 \("positive"\): the class is not a whole number'),
        ("text\ngood\n", ": metric top1 needs one column of classes"),
    ],
)
def test_a_table_that_cannot_be_read_is_named(tmp_path, text, said):
    (file := tmp_path / "a.csv").write_text(text)
    with pytest.raises(NpumakeError, match=said) as raised:
        labels_from_sentences([Sample(file, 0, each) for each in read_sentences(file, [])])
    assert str(raised.value).startswith(str(file))


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    graph, step = imported(sentiment(), tmp_path), {"op": "tokenize", "tokenizer": str(tmp_path / "vocab.txt")}
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    with pytest.raises(NpumakeError, match="sentences need a tokenize step"):
        Reader(graph, api.read_options(None, None, None)).samples(Data((tmp_path / "vocab.txt",)))
    with pytest.raises(NpumakeError, match=r"vocab\.txt: is not a tokenizer"):
        tensors_of(graph, tmp_path, preprocessing=[step])
    with pytest.raises(ConfigError, match="tokenize must be the only step"):
        tensors_of(graph, tmp_path, preprocessing=[{"op": "normalize"}, step])
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ConfigError, match=r"pip install 'npumake\[text\]'"):
        tensors_of(graph, tmp_path, preprocessing=[step])


@pytest.mark.slow
def test_a_build_keys_the_tokenizer_by_its_contents_and_packs_no_path(tmp_path):
    (project := tmp_path / "here").mkdir()
    onnx.save(sentiment(), project / "net.onnx")
    (project / "reviews.tsv").write_text(REVIEWS)
    write_tokenizer(project / "vocabulary/tokenizer.json")
    (project / "vocabulary/text.yaml").write_text("preprocessing: [{op: tokenize, tokenizer: tokenizer.json}]")
    (project / "net.yaml").write_text(
        "model: net.onnx\ntargets: [regulus-rb]\ncalibration: {data: reviews.tsv}\n"
        "compile: {preprocessing: [{op: tokenize, tokenizer: vocabulary/tokenizer.json}]}\n"
        "evaluation: {data: reviews.tsv, metric: top1}\n"
    )

    def build():
        command("build", "net.yaml", cwd=project)
        steps = json.loads((project / "build/report.json").read_text())["steps"]
        metric = json.loads((project / "build/net/regulus-rb/eval.json").read_text())["metric"]
        return {s["stage"]: s["reason"] for s in steps if s["status"] == "built"}, metric["float"], metric["quantized"]

    assert build()[1:] == (75, 75)
    project = shutil.move(project, tmp_path / "there")
    assert build()[0] == {}

    # From another folder, with the tokenizer named relative to another file.
    npumake.compile(
        project / "net.onnx",
        calib_data_path=project / "reviews.tsv",
        target_device="regulus-rb",
        output=tmp_path / "net.mxq",
        compile_config=project / "vocabulary/text.yaml",
    )
    assert (tmp_path / "net.mxq").read_bytes() == (project / "build/net/regulus-rb/model.mxq").read_bytes()
    inspected = json.loads(command("inspect", tmp_path / "net.mxq", "--json"))
    assert inspected["preprocessing"] == [{"op": "tokenize", "name": "tokenizer.json"}]

    write_tokenizer(project / "vocabulary/tokenizer.json", [*WORDS[:4], "bad", "good", "film"])
    built, *scores = build()
    assert {"stats", "eval"} <= built.keys() <= {"stats", "mxq", "eval"}
    assert "tokenizer file" in built["stats"]
    assert scores == [25, 25]


@pytest.mark.slow
def test_tokens_equal_those_of_transformers(tmp_path, shared):
    transformers = pytest.importorskip("transformers")
    table, graph = shared / "data/sst2/dev.tsv", imported(sentiment(dict.fromkeys(BERT, (1, 24))), tmp_path)
    found = tensors_of(graph, table, preprocessing=[{"op": "tokenize", "tokenizer": "hf://Xenova/all-MiniLM-L6-v2"}])
    sentences = [line.split("\t")[0] for line in table.read_text("utf-8").splitlines()[1:]]
    oracle = transformers.AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    expected = oracle(sentences, padding="max_length", truncation=True, max_length=24, return_token_type_ids=True)
    for name in BERT:
        np.testing.assert_array_equal([each[name][0] for each in found], expected[name])
