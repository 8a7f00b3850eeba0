"""Transformers models, with the preprocessing that comes with them."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

import npumake
from nets import Net
from npumake import api
from npumake.config.data import Data
from npumake.config.preprocessing import NormalizeStep, steps_to_data
from npumake.config.settings import InputSetting, Settings
from npumake.data.samples import Reader
from npumake.errors import ConfigError, NpumakeError, NpumakeWarning
from npumake.frontends.source.source import source_of
from npumake.graph.bundled_preprocessing import BundledPreprocessing, with_bundled_preprocessing
from npumake.graph.model import Graph
from npumake.package.mxq import load_mxq

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "good", "bad", "film", "a"]
SENTENCES = ["A good film", "bad", "a bad bad film", "good good"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "max_position_embeddings": 12}
    config = transformers.BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, pad_token_id=3, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder


def copy_of(folder, to, **config):
    shutil.copytree(folder, to)
    (to / "config.json").write_text(json.dumps(json.loads((to / "config.json").read_text()) | config))
    return to


def test_sentences_go_through_the_models_own_tokenizer(bert, tmp_path):
    with pytest.warns(NpumakeWarning, match="inputs take 12 tokens"):
        graph = api.import_model(bert, {}, None, 1)
    assert [tensor.name for tensor in graph.outputs] == ["logits"]
    (tmp_path / "calib.txt").write_text("\n".join(SENTENCES))
    reader = Reader(graph, with_bundled_preprocessing(Settings(), graph.metadata))
    actual = reader.prepare(reader.samples(Data((tmp_path / "calib.txt",)))[0]).tensors
    expected = transformers.AutoTokenizer.from_pretrained(bert)(SENTENCES[:1], padding="max_length", max_length=12)
    assert {name: array.tolist() for name, array in actual.items()} == dict(expected)

    (tmp_path / "calib.txt").write_text(SENTENCES[0])
    np.savez(tmp_path / "calib.npz", **actual)
    from_text, from_arrays = (
        api.calibrate(graph, Settings(), Data((tmp_path / name,), 1), False, 1) for name in ("calib.txt", "calib.npz")
    )
    assert from_text.digest == from_arrays.digest


def test_a_head_that_reads_the_end_of_the_sentence_is_given_one(tmp_path):
    sizes = {f"{side}_{key}": 1 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    config = transformers.BartConfig(vocab_size=9, d_model=4, max_position_embeddings=8, **sizes)
    transformers.BartForSequenceClassification(config).save_pretrained(tmp_path)
    assert api.import_model(tmp_path, {"input_ids": InputSetting([1, 8])}, None, 1).outputs[0].name == "logits"


def test_the_default_length_leaves_room_for_positions_that_start_late(tmp_path):
    from npumake.frontends.pytorch.tokenizer import text_defaults

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
    model = transformers.RobertaModel(transformers.RobertaConfig(vocab_size=9, max_position_embeddings=18, **sizes))
    with pytest.warns(NpumakeWarning):
        inputs, bundled = text_defaults(source_of(tmp_path, "torch"), model)
    assert "has no tokenizer" in bundled.unmatched and inputs["input_ids"].shape == [1, 16]


def test_photos_go_through_the_models_own_image_processor(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "net")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 56}, resample=3).save_pretrained(tmp_path / "net")
    (tmp_path / "calib").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)).save(tmp_path / "calib/a.png")
    where = {"calib_data_path": tmp_path / "calib", "target_device": "aries-rb", "output": tmp_path / "net.mxq"}
    npumake.compile(tmp_path / "net", input_shapes={"pixel_values": [1, 3, 28, 28]}, **where)
    assert steps_to_data(load_mxq(tmp_path / "net.mxq").preprocessing) == [
        {"op": "resize", "size": 32, "interpolation": "bicubic"},
        {"op": "crop", "height": 28, "width": 28},
        {"op": "normalize", "divide": 255, "mean": [0.5] * 3, "std": [0.5] * 3},
    ]


def test_the_users_steps_win():
    metadata, own = (
        BundledPreprocessing([NormalizeStep(divide=255)]).metadata,
        Settings(preprocessing=[NormalizeStep()]),
    )
    assert with_bundled_preprocessing(own, metadata) == own


@pytest.mark.parametrize("family", ["ViT", "Bit", "CLIP", "DeiT", "Levit", "MobileNetV2", "MobileViT", "PoolFormer"])
def test_the_steps_do_what_each_family_of_processors_does(family, tmp_path):
    from npumake.data.photos import preprocess
    from npumake.frontends.pytorch.image_processor import photo_defaults

    processor = getattr(transformers, f"{family}ImageProcessor")(**{"size": 288} if family == "MobileViT" else {})
    processor.save_pretrained(tmp_path)
    inputs, bundled = photo_defaults(source_of(tmp_path, "torch"), None)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 3, 3), np.uint8)).resize((400, 600), 3)
    expected = processor(photo, return_tensors="np")["pixel_values"]
    assert inputs == {"pixel_values": InputSetting(list(expected.shape))}
    assert np.abs(preprocess(photo, bundled.steps, False).transpose(2, 0, 1) - expected[0]).mean() < 0.02


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("EfficientNet", {"include_top": True}, "no steps do what the model's EfficientNet"),
        ("Detr", {"size": {"shortest_edge": 32, "longest_edge": 64}}, "cannot follow each photo's shape"),
    ],
)
def test_photos_are_refused_where_no_steps_match_the_processor(family, options, words, tmp_path):
    from npumake.frontends.pytorch.image_processor import photo_defaults

    getattr(transformers, f"{family}ImageProcessor")(**options).save_pretrained(tmp_path)
    inputs, bundled = photo_defaults(source_of(tmp_path, "torch"), None)
    net, shape = Net(), inputs["pixel_values"].shape
    model = net.model(net.Relu(net.input("pixel_values", shape)))
    onnx.helper.set_model_props(model, bundled.metadata)
    Image.new("RGB", (40, 30)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.zeros(shape, np.float32))
    graph, photo = Graph(model, {}), Data((tmp_path / "a.png",))
    assert Reader(graph, Settings()).samples(Data((tmp_path / "a.npy",)))
    with pytest.raises(ConfigError, match=f"a.png: .*{words}") as caught:
        Reader(graph, with_bundled_preprocessing(Settings(), graph.metadata)).samples(photo)
    reader = Reader(graph, Settings.from_data(yaml.safe_load(str(caught.value).rpartition("compile: ")[2])))
    assert list(reader.prepare(reader.samples(photo)[0]).tensors["pixel_values"].shape) == shape


def test_a_text_is_cut_only_at_a_length_that_the_user_or_the_model_sets(bert, tmp_path, monkeypatch):
    monkeypatch.setattr("npumake.frontends.pytorch.tokenizer.DEFAULT_LENGTH", 5)
    (tmp_path / "calib.txt").write_text("\n".join(SENTENCES))
    data = Data((tmp_path / "calib.txt",))
    with pytest.warns(NpumakeWarning), pytest.raises(ConfigError, match=r"calib\.txt:3: is longer than 5 tokens"):
        api.calibrate(api.import_model(bert, {}, None, 1), Settings(), data, False, 1)
    graph = api.import_model(bert, {"input_ids": InputSetting([1, 5])}, None, 1)
    assert api.calibrate(graph, Settings(), data, False, 1).samples == len(SENTENCES)


def test_weights_that_are_cut_or_do_not_fit_are_named(bert, tmp_path):
    deeper = copy_of(bert, tmp_path / "deeper", num_hidden_layers=2, vocab_size=20)
    with pytest.raises(NpumakeError, match=r"(?s)16 missing: bert\.encoder\.layer\.1.*is \[9, 16\], not \[20, 16\]"):
        api.import_model(deeper, {}, None, 1)
    with pytest.raises(NpumakeError, match=r"16 unexpected: bert\.encoder\.layer\.0"):
        api.import_model(copy_of(bert, tmp_path / "shallower", num_hidden_layers=0), {}, None, 1)
    (deeper / "model.safetensors").write_bytes((bert / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(NpumakeError, match=r"deeper/model\.safetensors: is truncated"):
        api.import_model(deeper, {}, None, 1)


def test_a_missing_weight_that_only_training_reads_is_no_obstacle(tmp_path):
    from safetensors.torch import load_file, save_file

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
    convolutions = {"conv_dim": [4], "conv_stride": [2], "conv_kernel": [2], "num_conv_pos_embeddings": 3}
    config = transformers.Wav2Vec2Config(vocab_size=5, num_conv_pos_embedding_groups=1, **sizes, **convolutions)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)
    weights, inputs = load_file(file := tmp_path / "model.safetensors"), {"input_values": InputSetting([1, 16])}
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    del weights["wav2vec2.masked_spec_embed"]
    save_file(weights, file)
    assert api.import_model(tmp_path, inputs, None, 1).outputs[0].name == "logits"
    del weights["lm_head.bias"]
    save_file(weights, file)
    with pytest.raises(NpumakeError, match=r"1 missing: lm_head\.bias\n"):
        api.import_model(tmp_path, inputs, None, 1)


@pytest.mark.skipif(bool(find_spec("torchvision")), reason="torchvision is installed")
def test_a_model_that_needs_timm_names_torchvision_where_that_is_lacking(tmp_path, monkeypatch):
    (tmp_path / "site/timm").mkdir(parents=True)
    (tmp_path / "site/timm/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    transformers.TimmWrapperConfig(architecture="resnet18").save_pretrained(tmp_path / "net")
    (tmp_path / "net/model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    with pytest.raises(ConfigError, match=r"net: needs torchvision\n  pip install torchvision torch=="):
        api.import_model(tmp_path / "net", {}, None, 1)


OWN_CODE = """\
import pathlib, torch, transformers
pathlib.Path({mark!r}).touch()

class OwnConfig(transformers.PreTrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class, main_input_name = OwnConfig, "signal"

    def __init__(self, config):
        super().__init__(config)
        self.gain = torch.nn.Parameter(torch.ones(4))
        self.post_init()

    def forward(self, signal):
        return {{"louder": signal * self.gain}}
"""


def test_a_models_own_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, inputs = tmp_path / "own", {"signal": InputSetting([1, 4])}
    folder.mkdir()
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(tmp_path / "ran")))
    code = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "architectures": ["OwnModel"], "auto_map": code})
    )
    save_file({"gain": torch.arange(4.0)}, folder / "model.safetensors")
    with pytest.raises(ConfigError, match="trust_remote_code: true"):
        api.import_model(folder, inputs, None, 1)
    assert not (tmp_path / "ran").exists()
    assert api.import_model(folder, inputs, None, 1, {"trust_remote_code": True}).outputs[0].name == "louder"
    assert (tmp_path / "ran").exists()
