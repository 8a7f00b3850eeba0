"""What a source is, which backend takes it and which files it consists of. None of this needs a framework."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from nets import Net, small_cnn
from npumake import api
from npumake.cli.options import model_options
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from npumake.fleet.manifest.starter import StarterOptions, write_starter
from npumake.frontends.check import check_reference
from npumake.frontends.converted import Reference
from npumake.frontends.source.backends import backend_of
from npumake.frontends.source.factory import Factory
from npumake.frontends.source.model_files import model_files
from npumake.frontends.source.source import Nms, checked_options, source_of
from npumake.graph.session import Session


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def files_of(source):
    return sorted(str(file.absolute().relative_to(Path.cwd())) for file in model_files(source, lambda _: []).values())


def test_the_backend_follows_from_the_file_or_folder():
    write(["saved/saved_model.pb", "bert/config.json", "other/notes.txt"])
    with zipfile.ZipFile("program.pt", "w") as archive:
        archive.writestr("program/archive_format", "pt2")
    expected = {"a.ONNX": "onnx", "a": "onnx", "a.pt2": "torch", "program.pt": "torch", "bert": "torch"}
    expected |= {"a.pt": "torchscript", "a.h5": "tf", "saved": "tf", "a.tflite": "tflite", "a.cfg": "darknet"}
    assert {name: backend_of(Path(name)).name for name in expected} == expected
    for name, remedy in {"other": "the model's file", "a.weights": r"\.cfg beside", "a.safetensors": "factory"}.items():
        with pytest.raises(ConfigError, match=f"(?s){name}: .*{remedy}"):
            backend_of(Path(name))


def test_darknet_options_imply_weights_and_decoding():
    darknet = source_of(Path("a.cfg"), None, {"data": InputSetting([1, 3, 8, 8])}, {"nms": {"iou_threshold": 0.5}})
    assert (darknet.weights, darknet.decode, darknet.nms) == (Path("a.weights"), True, Nms(iou_threshold=0.5))


def test_options_that_have_no_use_are_all_refused():
    with pytest.raises(ConfigError, match=r'(?s)no use for "nms", which is for darknet.*no use for "signature"'):
        source_of(Path("a.onnx"), options={"nms": True, "signature": "serve"})
    with pytest.raises(ConfigError, match=r'"weights" is for a factory\n  remove it$'):
        source_of(Path("a.pt2"), options={"weights": "w.pt", "trust_remote_code": True})
    with pytest.raises(ConfigError, match=r'(?s)did you mean "signature".*nms\.iou: unknown key'):
        checked_options(model_options(None, ["nms.iou=0.5", "signatur=a"]))
    given = model_options("w", ["nms.iou_threshold=0.5", "nms.max_detections=9", "outputs=[a, b]"])
    assert given == {"weights": "w", "nms": {"iou_threshold": 0.5, "max_detections": 9}, "outputs": ["a", "b"]}


def test_a_folder_is_its_models_files_alone():
    kept = ["bert/config.json", "bert/model.safetensors", "bert/tokenizer_config.json", "bert/vocab.txt"]
    write([*kept, "bert/pytorch_model.bin", "bert/optimizer.pt", "bert/README.md", "bert/step-9/config.json"])
    assert files_of(source_of(Path("bert"))) == kept
    named = {"bert/config.json": '{"transformers_weights": "best.safetensors"}', "bert/best.safetensors": ""}
    write(named)
    assert files_of(source_of(Path("bert"))) == ["bert/best.safetensors", kept[0], *kept[2:]]
    saved = ["saved/saved_model.pb", "saved/variables/variables.index"]
    write([*saved, "saved/variables/.DS_Store"])
    assert files_of(source_of(Path("saved/saved_model.pb"))) == saved


def test_a_factory_is_found_by_its_module_or_its_file():
    write(["nets/__init__.py", "nets/small.py", "train.py"])
    for written in ("nets.small:build", "nets/small.py:build"):
        factory = Factory.find(written, Path())
        assert files_of(source_of(factory.file, factory=factory)) == ["nets/small.py"]
        assert factory.top_level == Path("nets").absolute()
    with pytest.raises(ConfigError, match=r'no module "nets\.large"'):
        Factory.find("nets.large:build", Path())


@pytest.mark.parametrize(
    ("file", "module", "extra"),
    [("a.pt", "torch", "torch"), ("a.h5", "tf2onnx", "tf"), ("a.tflite", "tf2onnx", "tflite")],
)
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, file, module, extra):
    Path(file).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"backend needs .*{module}\n.*pip install 'npumake\[{extra}\]'"):
        api.import_model(file, {}, None, 1)


def test_an_import_must_agree_with_its_framework():
    onnx.save(small_cnn(), "net.onnx")
    graph = api.import_model("net.onnx", {}, None, 1)

    def check(factor):
        reference = Reference(
            "Frame", lambda feeds: {n: a * np.float32(factor) for n, a in Session(graph).run(feeds).items()}
        )
        check_reference(reference, graph, graph, {}, 60, 1)

    check(1.00001)
    with pytest.raises(NpumakeError, match=r"does not compute what Frame does: .* agrees to only 40\.1 dB"):
        check(1.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "name", "line"),
    [
        ("m/yolo.cfg", "yolo", '  path: "m/yolo.cfg"'),
        ("m/kws.v1/", "kws.v1", '  path: "m/kws.v1"'),
        ("m/bert", "bert", 'model: "m/bert"'),
        ("m.net:build", "net", '  factory: "m/net.py:build"'),
        ("m/traced.pt", "traced", 'model: "m/traced.pt"'),
    ],
)
def test_init_takes_every_kind_of_source(given, name, line):
    write(["m/yolo.cfg", "m/kws.v1/saved_model.pb", "m/bert/config.json", "m/bert/model.safetensors", "m/net.py"])
    file = write_starter(given, None, StarterOptions()).file
    assert file == Path(f"{name}.yaml") and line in file.read_text().splitlines()


def test_control_flow_that_refuses_ones_is_still_checked():
    def switched(wanted):
        """Its other branch fails when it runs, as Silero's does for an unknown sampling rate."""
        net = Net()
        x, rate = net.input("x", [1, 8]), net.input("rate", [], np.int64)
        good, bad = (
            helper.make_graph(
                [helper.make_node("Gather", [x, index], [name], axis=1)],
                name,
                [],
                [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])],
            )
            for name, index in (("good", net.constant(0)), ("bad", net.Add(net.Abs(rate), 8)))
        )
        onnx.save(net.model(net.If(wanted(net, rate), then_branch=good, else_branch=bad, out="y")), "net.onnx")
        return Path("net.onnx")

    with collected_warnings() as warnings:
        graph = api.import_model(switched(lambda net, rate: net.Equal(rate, 16000)), {}, None, 1)
    assert [tensor.name for tensor in graph.inputs] == ["x", "rate"] and not warnings
    hidden = switched(lambda net, rate: net.Equal(net.Mul(rate, rate), 49))
    with pytest.raises(NpumakeError, match=r"cannot be checked.*\n.*inputs: \{rate: \{value: N"):
        api.import_model(hidden, {}, None, 1)
    assert len(api.import_model(hidden, {"rate": InputSetting(value=7)}, None, 1).inputs) == 1
