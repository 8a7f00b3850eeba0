"""A repository for Triton itself."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from commands import npumake
from harness import onnxruntime_of, sqnr
from npumake import ConfigError
from npumake.cli.export import export
from npumake.serve.triton import write_model


def config_of(folder):
    config = text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.name, config.platform, config.max_batch_size) == (folder.name, "onnxruntime_onnx", 0)
    graph = onnx.load(folder / "1/model.onnx").graph
    assert [t.name for t in (*config.input, *config.output)] == [t.name for t in (*graph.input, *graph.output)]
    assert "QuantizeLinear" in {node.op_type for node in graph.node}
    return {t.name: (schema.DataType.Name(t.data_type), list(t.dims)) for t in (*config.input, *config.output)}


def test_a_rank_that_the_package_lacks_is_taken_from_a_run(packages, tmp_path):
    package = packages["sparse"].package
    unranked = replace(package, outputs=tuple(replace(each, shape=None) for each in package.outputs))
    assert config_of(write_model(unranked, tmp_path, "net"))["rows"] == ("TYPE_INT64", [-1, -1])


def test_models_are_added_to_a_repository(packages, tmp_path):
    built, models = packages["several"], tmp_path / "models"
    (tmp_path / "build/net/aries-rb").mkdir(parents=True)
    npumake("export", shutil.copy(built.file, tmp_path / "build/net/aries-rb"), "--triton", "--output", models)
    export(packages["sparse"].file, models, triton=True, name='a "b"')
    assert config_of(models / "net") == {
        "x": ("TYPE_FP32", [1, 8]),
        "ids": ("TYPE_INT64", [1, 4]),
        "on": ("TYPE_BOOL", [1, 1]),
        "y": ("TYPE_FP32", [1, 6]),
        "best": ("TYPE_INT64", [1]),
        "positive": ("TYPE_BOOL", [1, 6]),
    }
    sparse = config_of(models / 'a "b"')
    assert (sparse["rows"], sparse["total"]) == (("TYPE_INT64", [-1, 2]), ("TYPE_FP32", [1]))
    exported, simulated = built.outputs(onnxruntime_of(models / "net/1/model.onnx")), built.actual()
    assert sqnr(simulated["y"], exported["y"]) > 30
    np.testing.assert_array_equal(exported["best"], simulated["best"])


@pytest.mark.parametrize(
    ("output", "options", "words"),
    [
        ("x.onnx", {"triton": True}, "is a folder"),
        ("models", {"triton": True, "name": "../up"}, "plain name"),
        ("x.onnx", {"name": "x"}, "add --triton"),
    ],
)
def test_wrong_usage_writes_nothing(packages, tmp_path, output, options, words):
    with pytest.raises(ConfigError, match=words):
        export(packages["cnn"].file, tmp_path / output, **options)
    assert not list(tmp_path.iterdir())
