"""Transformers run wholly in integers, in every form that exporters write."""

import math

import numpy as np
import pytest

from harness import Built, parsed
from nets import Net, small_transformer
from npumake import api
from npumake.toolchains.native.isa.codec import decode

WIDTH = 24


def mean(net, x):
    return net.ReduceMean(x, axes=[-1]) if net.opset < 18 else net.ReduceMean(x, [-1])


def old_layer_norm(net, x):
    centred = net.Sub(x, mean(net, x))
    return net.Div(centred, net.Sqrt(net.Add(mean(net, net.Pow(centred, 2.0)), 1e-5)))


def root_mean_square(net, x):
    return net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0)), 1e-6))


def tanh_gelu(net, x):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


FORMS = {
    "LayerNorm, old exporter": (11, "LAYERNORM", old_layer_norm),
    "LayerNorm, decomposed at opset 18": (18, "LAYERNORM", old_layer_norm),
    "LayerNormalization": (17, "LAYERNORM", lambda net, x: net.LayerNormalization(x, np.ones(WIDTH))),
    "RMSNorm, old exporter": (14, "RMSNORM", lambda net, x: net.Mul(x, net.Div(1.0, root_mean_square(net, x)))),
    "RMSNorm, new exporter": (18, "RMSNORM", lambda net, x: net.Mul(x, net.Reciprocal(root_mean_square(net, x)))),
    "RMSNormalization": (23, "RMSNORM", lambda net, x: net.RMSNormalization(x, np.ones(WIDTH))),
    "GELU by Erf": (14, None, lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)),
    "GELU by Tanh": (14, None, tanh_gelu),
    "Gelu": (20, None, lambda net, x: net.Gelu(x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_one_instruction(tmp_path, form):
    opset, opcode, make = FORMS[form]
    net = Net(opset)
    x = make(net, net.MatMul(net.input("x", [1, 7, WIDTH]), net.weights(WIDTH, WIDTH)))
    built = Built(
        net.model(net.MatMul(net.Mul(x, net.random.uniform(1, 2, WIDTH)), net.weights(WIDTH, WIDTH))), tmp_path
    )
    computing = [each.opcode.name for each in decode(built.binary.code) if "rescale" in each.regions]
    assert computing == (["CONV", opcode, "CONV"] if opcode else ["CONV", "RESCALE", "CONV"])
    assert not built.cpu_ops
    assert built.worst_db() > 30


def test_an_outlier_channel_does_not_drown_the_others(tmp_path):
    net, sizes = Net(), np.r_[300.0, np.ones(WIDTH - 1)]
    y = net.LayerNormalization(net.input("x", [1, 7, WIDTH]), 1 / sizes)
    assert Built(net.model(y), tmp_path, draw=lambda random, t: random.normal(size=t.shape) * sizes).worst_db() > 40


def test_without_a_multi_function_unit_the_report_explains_the_split(tmp_path):
    report = api.report_partition(parsed(small_transformer(), tmp_path, "regulus-ra")).to_json()
    for node in (node for node in report["nodes"] if node["op"] in ("Softmax", "LayerNormalization")):
        assert [reason["actual"] for reason in node["reasons"]] == ["regulus-ra has none"]
    assert 0 < report["npu_mac_share"] < 1
    assert [each for each in report["warnings"] if "attention is outside" in each]
    assert {"Softmax", "LayerNormalization"} >= {each["op"] for each in report["blocking_operators"]} != set()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["old exporter", "new exporter"])
@pytest.mark.parametrize(("family", "attention"), [("Bert", "eager"), ("Bert", "sdpa"), ("Llama", "eager")])
def test_what_torch_exports(tmp_path, family, attention, dynamo):
    torch, transformers, onnx = (pytest.importorskip(name) for name in ("torch", "transformers", "onnx"))
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    options = {"intermediate_size": 64, "initializer_range": 0.15, "attn_implementation": attention, "use_cache": False}
    config = getattr(transformers, f"{family}Config")(**sizes, **options)

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, f"{family}Model")(config)

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    def draw(random, tensor):
        return random.integers(50, size=(1, 12)) if tensor.name == "ids" else [np.arange(12) < random.integers(4, 13)]

    example = torch.ones(1, 12, dtype=torch.int64), (torch.arange(12) < 9).long()[None]
    options = {"input_names": ["ids", "mask"], "dynamo": dynamo, "opset_version": 18 if dynamo else 14}
    torch.onnx.export(Encoder().eval(), example, tmp_path / "source.onnx", **options)
    built = Built(onnx.load(tmp_path / "source.onnx"), tmp_path / "work", draw=draw)
    assert built.package.figures.npu_mac_share == 1
    assert "Softmax" not in built.cpu_ops
    assert built.worst_db() > 25


def test_the_analysis_follows_attention(tmp_path):
    analysis = Built(small_transformer(), tmp_path, quantization={"mixed_precision": False}).analysis()
    assert min(row["added_sqnr_db"] for row in analysis["layers"] if row["kind"] == "MATMUL") > 30
    assert analysis["body_outputs"][0]["sqnr_db"] == pytest.approx(analysis["outputs"]["y"]["sqnr_db"], abs=0.2)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("op", ["InstanceNormalization", "ReduceL2"])
def test_norms_between_convolutions(tmp_path, op, opset):
    net = Net(opset)
    x = net.conv(net.input("x", [1, 3, 9, 9]), 3, 6)
    if op == "ReduceL2":
        x = net.Mul(
            x, net.ReduceL2(x, axes=[2, 3], name="norm") if opset < 18 else net.ReduceL2(x, [2, 3], name="norm")
        )
    else:
        x = net.Relu(net.InstanceNormalization(x, *net.random.uniform(0.5, 1.5, (2, 6)), name="norm"))
    built = Built(net.model(net.conv(x, 6, 4)), tmp_path)
    assert not built.cpu_ops
    assert "norm" in [node.name for node in built.mblt.body.nodes]
    assert built.worst_db() > 30
