"""PyTorch networks as objects, torch.export files and TorchScript."""

import io
import os
import zipfile
from typing import NamedTuple

import numpy as np
import pytest

import npumake
from harness import sqnr
from npumake import api
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, NpumakeError, NpumakeWarning
from npumake.graph.session import Session
from npumake.plugins.scope import activated

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn = torch.nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5))
        self.fc = nn.Linear(8, 5)

    def forward(self, image):
        return self.fc(self.stem(image).mean((2, 3)))


class Pair(NamedTuple):
    total: torch.Tensor
    picked: torch.Tensor


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 4)

    def forward(self, values, ids, scale: float = 2.0):
        picked = self.table(ids)
        return Pair(values * scale - picked, picked)


IMAGE = torch.zeros(1, 3, 8, 8)
TWO = torch.zeros(1, 3, 4), torch.tensor([[1, 5, 2]])


def imported(model, backend=None, examples=None, **inputs):
    return api.import_model(model, {n: InputSetting(**s) for n, s in inputs.items()}, backend, 1, None, examples)


def ports(graph):
    return {t.name: list(t.shape) for t in graph.inputs}, [t.name for t in graph.outputs]


def test_a_module_compiles_quietly_and_is_left_in_training_mode(tmp_path, capfd):
    net, samples = Net(), np.random.default_rng(0).normal(size=(9, 3, 8, 8)).astype(np.float32)
    np.save(tmp_path / "calib.npy", samples[:8])
    where = {"calib_data_path": tmp_path / "calib.npy", "target_device": "aries-rb", "output": tmp_path / "net.mxq"}
    npumake.compile(net, example_inputs=IMAGE, **where)
    assert capfd.readouterr() == ("", "")
    assert net.stem[3].training and net.stem[1].num_batches_tracked == 0
    actual = npumake.load(tmp_path / "net.mxq").run({"image": samples[8:]})
    assert sqnr(net.eval()(torch.from_numpy(samples[8:])).detach(), actual["output"]) > 30


def test_names_are_the_arguments_fields_and_weights_of_the_module():
    two = Two()
    graph = imported(two, examples={"scale": 3.0, "ids": TWO[1].numpy(), "values": TWO[0]})
    assert ports(graph) == ({"values": [1, 3, 4], "ids": [1, 3]}, ["total", "picked"])
    assert "table.weight" in graph.tensors
    actual = Session(graph).run({"values": np.ones((1, 3, 4), np.float32), "ids": TWO[1].numpy()})
    np.testing.assert_allclose(actual["total"], 3 - two.table(TWO[1]).detach().numpy(), atol=1e-6)


def test_wrong_inputs_are_all_listed():
    with pytest.raises(
        ConfigError, match=r'(?s)no input "value"\n  did you mean "values".*"values" has no.*"ids" has no'
    ):
        imported(Two(), value={"shape": [1, 3, 4]})
    with pytest.raises(NpumakeError, match=r"Two: does not run on values float32\[1, 3, 4\], ids float32\[1, 3\]"):
        imported(Two(), values={"shape": [1, 3, 4]}, ids={"shape": [1, 3]})
    with pytest.raises(ConfigError, match="takes 1 input"):
        imported(Net(), examples=(IMAGE, IMAGE))


def test_an_export_that_differs_from_pytorch_is_an_error():
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x * (1.01 if torch.compiler.is_exporting() else 1.0) + 1

    with pytest.raises(NpumakeError, match=r'TwoFaced: the import does not compute what PyTorch does: "output"'):
        imported(TwoFaced(), examples=IMAGE)


def test_a_branch_on_values_is_refused_in_a_few_lines():
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if x.sum() > 0 else x

    with pytest.raises(NpumakeError, match=r"Branching: PyTorch cannot export it: .*data-dependent.*\n  rewrite.*$"):
        imported(Branching(), examples=IMAGE)


def test_an_exported_program_keeps_its_names_and_open_sizes(tmp_path):
    class Keyed(Two):
        def forward(self, values, ids, scale):
            return super().forward(values, ids, scale)._asdict()

    batch = {0: torch.export.Dim("batch")}
    examples = {"ids": TWO[1].repeat(2, 1), "scale": 3.0}
    sizes = {"values": batch, "ids": batch, "scale": None}
    torch.export.save(
        torch.export.export(Keyed(), (torch.zeros(2, 3, 4),), examples, dynamic_shapes=sizes), tmp_path / "a.pt2"
    )
    file = (tmp_path / "a.pt2").rename(tmp_path / "two.pt")
    with pytest.warns(NpumakeWarning, match="open batch size"):
        assert ports(imported(file)) == ({"values": [1, 3, 4], "ids": [1, 3]}, ["total", "picked"])
    with pytest.raises(ConfigError, match=r"two\.pt: is a torch\.export program"):
        imported(file, "torchscript")


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_nothing_in_an_exported_program_runs_unless_it_is_trusted(tmp_path):
    torch.export.save(torch.export.export(Net().eval(), (IMAGE,)), tmp_path / "net.pt2")
    with zipfile.ZipFile(tmp_path / "net.pt2") as archive:
        members = {name.removeprefix("net/"): archive.read(name) for name in archive.namelist()}
    mark, pickled, weights = tmp_path / "ran", io.BytesIO(), "data/weights/model_weights_config.json"
    torch.save(Marker(mark), pickled)

    def saved(changes):
        with zipfile.ZipFile(tmp_path / "net.pt2", "w") as archive:
            for name, data in (members | changes).items():
                archive.writestr(f"net/{name}", data)
        return tmp_path / "net.pt2"

    def graph_with(old, new):
        return {"models/model.json": members["models/model.json"].replace(old, new, 1)}

    assert ports(imported(saved({"data/sample_inputs/model.pt": pickled.getvalue()})))[1] == ["output"]
    pickled_weight = {
        weights: members[weights].replace(b'"use_pickle": false', b'"use_pickle": true', 1),
        "data/weights/weight_0": pickled.getvalue(),
    }
    for changes in (
        pickled_weight,
        graph_with(b"torch.ops.aten.relu.default", b"torch.os.getcwd"),
        graph_with(b'{"as_int": 8}', b'{"as_expr": {"expr_str": "print(8)", "hint": null}}'),
        graph_with(b'"image"', b'"image=print(8)"'),
    ):
        with pytest.raises(ConfigError, match=r"net\.pt2: could run any code.*\n.*trust_remote_code: true"):
            imported(saved(changes))
    assert not mark.exists()
    with pytest.raises(NpumakeError):  # What it unpickles is no tensor.
        api.import_model(saved(pickled_weight), {}, None, 1, {"trust_remote_code": True})
    assert mark.exists()


def test_a_trace_knows_its_inputs_and_a_script_must_be_told(tmp_path):
    torch.jit.trace(Net().eval(), IMAGE).save(tmp_path / "traced.pt")
    torch.jit.script(Two()).save(tmp_path / "scripted.ts")
    assert ports(imported(tmp_path / "traced.pt")) == ({"image": [1, 3, 8, 8]}, ["output"])
    with pytest.warns(NpumakeWarning, match='forward calls its input "image"'):
        assert ports(imported(tmp_path / "traced.pt", photo={"shape": [2, 3, 6, 6]}))[0] == {"photo": [2, 3, 6, 6]}

    with pytest.raises(ConfigError, match=r"--input-shape values="):
        imported(tmp_path / "scripted.ts")
    graph = imported(tmp_path / "scripted.ts", values={"shape": [1, 3, 4]}, ids={"shape": [1, 3], "dtype": "int64"})
    assert ports(graph) == ({"values": [1, 3, 4], "ids": [1, 3]}, ["total", "picked"])
    assert ports(imported(torch.jit.script(Net()), examples=IMAGE)) == ({"image": [1, 3, 8, 8]}, ["output"])


def test_a_file_that_is_cut_damaged_or_only_weights_is_named(tmp_path):
    net = Net().eval()
    torch.jit.trace(net, IMAGE).save(tmp_path / "whole.pt")
    whole = (tmp_path / "whole.pt").read_bytes()
    for name in ("cut.pt", "cut.pt2"):
        (tmp_path / name).write_bytes(whole[: len(whole) // 2])
        with pytest.raises(NpumakeError, match=f"{name}: is not .*, or is truncated"):
            imported(tmp_path / name)
    weight = net.fc.weight.detach().numpy().tobytes()
    (tmp_path / "damaged.pt").write_bytes(whole.replace(weight, weight[::-1]))
    with pytest.raises(NpumakeError, match=r"damaged\.pt: is damaged"):
        imported(tmp_path / "damaged.pt")
    torch.save(net.state_dict(), tmp_path / "state.pth")
    with pytest.raises(ConfigError, match=r"(?s)state\.pth: is a checkpoint.*factory: net\.py:build"):
        imported(tmp_path / "state.pth")


def test_a_trace_may_return_a_list_and_a_script_may_hold_attention(tmp_path):
    class Listing(nn.Module):
        def forward(self, x):
            return [nn.functional.interpolate(x, size=(16, 16), mode="bilinear"), x + 1]

    graph = imported(torch.jit.trace(Listing(), IMAGE, strict=False))
    assert ports(graph)[1] == ["output_0", "output_1"] and {node.op for node in graph.nodes} == {"Resize", "Add"}
    layer = torch.jit.script(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    assert "Softmax" in {node.op for node in imported(layer, src={"shape": [1, 3, 8]}).nodes}


def test_a_custom_operator_goes_to_a_plugin_which_is_checked_against_pytorch(tmp_path):
    class Flipping(nn.Module):
        def forward(self, x):
            if torch.onnx.is_in_onnx_export():
                return torch.onnx.ops.symbolic("my::Flip", [x], {"axis": 3}, dtype=x.dtype, shape=x.shape, version=1)
            return x.flip(3)

    text = "from npumake.plugins import kernel\nflip = kernel('my::Flip')(lambda x, axis: x[..., ::-1])"
    (tmp_path / "right.py").write_text(text)
    (tmp_path / "wrong.py").write_text(text.replace("::-1", ":"))
    with activated(tmp_path / "right.py"):
        assert [node.proto.op_type for node in imported(Flipping(), examples=IMAGE).nodes] == ["Flip"]
    with activated(tmp_path / "wrong.py"), pytest.raises(NpumakeError, match="does not compute what PyTorch does"):
        imported(Flipping(), examples=IMAGE)


def test_a_script_may_branch_on_values_and_a_trace_may_return_a_dict(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if x.sum() > 0 else x

    class Keyed(Net):
        def forward(self, image):
            return {"features": self.stem(image), "logits": super().forward(image)}

    run = Session(imported(torch.jit.script(Branching()), x={"shape": [1]})).run
    assert [run({"x": np.float32([x])})["output"][0] for x in (2, -2)] == [3, -2]
    torch.jit.trace(Keyed().eval(), IMAGE, strict=False).save(tmp_path / "keyed.pt")
    assert ports(imported(tmp_path / "keyed.pt"))[1] == ["features", "logits"]
