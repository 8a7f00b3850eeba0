"""Streaming models, whose state is fed back along each sequence."""

import json
import re

import numpy as np
import onnx
import pytest

import npumake
from commands import npumake as command
from harness import onnxruntime_of, parsed, sqnr
from nets import Net
from npumake import api
from npumake.config.data import Data, Evaluation, Function
from npumake.config.settings import InputSetting, Settings
from npumake.data.samples import Reader
from npumake.data.sequences import FloatCalls
from npumake.errors import NpumakeError, collected_warnings
from npumake.graph.entry_points import Feedback
from npumake.graph.mblt import load_mblt
from npumake.package.deploy_folder import write_deploy_folder
from npumake.package.mxq import load_mxq
from npumake.tune.analyze.scope import Scope
from streaming import STEPS, leaky_integrator, save_sequences, sequence

FED = {"state": {"fed_from": "next_state"}}


def along(run, steps):
    """Each output at each step, with the state fed back by hand."""
    results = [{"next_state": np.zeros((1, 6), np.float32)}]
    for x in steps:
        results.append(run({"x": x, "state": results[-1]["next_state"]}))
    return {name: np.stack([each[name] for each in results[1:]]) for name in results[-1]}


def compiled(folder, target="aries-rb", **options):
    onnx.save(leaky_integrator(), folder / "model.onnx")
    output = folder / "model.mxq"
    with collected_warnings():
        npumake.compile(folder / "model.onnx", target_device=target, output=output, threads=1, **options)
    return output


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the model, its sequences and its package, made by the two halves of the command."""
    folder = tmp_path_factory.mktemp("streaming")
    onnx.save(leaky_integrator(), folder / "model.onnx")
    save_sequences(folder / "calib")
    parse = "parse --model model.onnx --target-device aries-rb --input-from state=next_state -o model.mblt"
    command(*parse.split(), cwd=folder)
    with collected_warnings():
        api.write_package(
            load_mblt(folder / "model.mblt"), Data((folder / "calib",)), Settings(), folder / "model.mxq", 1
        )
    return folder


@pytest.mark.parametrize("target", ["regulus-ra", "cpu-int8", pytest.param("ethos-u85-256", marks=pytest.mark.slow)])
def test_a_stream_still_tracks_the_float_model_at_its_last_step(tmp_path, target):
    data = save_sequences(tmp_path / "calib")
    file = compiled(tmp_path, target, calib_data_path=data.sources, input_from={"state": "next_state"})
    stream, steps = npumake.load(file).stream(), sequence(99)
    last = [stream.run({"x": x}) for x in steps][-1]
    assert sqnr(along(onnxruntime_of(tmp_path / "model.onnx"), steps)["y"][-1], last["y"]) > 35
    if target != "regulus-ra":
        write_deploy_folder(load_mxq(file), tmp_path / "deploy")
        pair = {"kind": "feedback", "input": "state", "output": "next_state"}
        assert json.loads((tmp_path / "deploy/model.json").read_text())["state"] == [pair]


def test_calibration_sees_the_states_of_whole_sequences_and_holds_out_whole_ones(built):
    graph, data = load_mblt(built / "model.mblt").graph, Data((built / "calib",), limit=3)
    choice = Reader(graph, Settings()).choose(data)
    with collected_warnings():
        statistics = api.calibrate(graph, Settings(), data, True, 2)
    run = onnxruntime_of(built / "model.onnx")
    states = np.stack([along(run, np.load(each.file)["x"])["next_state"] for each in choice.at(choice.order[1:])])
    assert statistics.samples == len(states) == 2
    seen = statistics.tensors["next_state"]
    np.testing.assert_allclose(seen.highs[0], states.max((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(seen.mean, states.mean((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(statistics.tensors["state"].highs[0], states[:, :-1].max((0, 1, 2)), rtol=1e-4)


def test_the_stages_that_take_some_calls_get_real_states_from_all_along_a_sequence(built):
    graph = load_mblt(built / "model.mblt").graph
    reader = Reader(graph, Settings())
    (sample,) = reader.samples(Data((built / "calib/0.npz",)))
    states, steps = along(onnxruntime_of(built / "model.onnx"), sequence(0))["next_state"], []
    for _, call in FloatCalls(graph, reader).spread_over([sample], 6):
        steps.append(step := int(np.flatnonzero((sequence(0) == call.tensors["x"]).all((1, 2)))[0]))
        np.testing.assert_allclose(call.tensors["state"], states[step - 1] if step else 0, atol=1e-5)
    assert len(steps) == 6 and min(steps) < STEPS / 3 and max(steps) > 2 * STEPS / 3


def test_evaluation_counts_the_drift_and_gives_a_metric_every_step(built, tmp_path):
    mblt, package = load_mblt(built / "model.mblt"), load_mxq(built / "model.mxq")
    assert mblt.state == package.state == (Feedback("state", "next_state"),)
    np.save(tmp_path / "long.npy", steps := sequence(7, 90))
    (tmp_path / "metric.py").write_text("def length(outputs, files, labels):\n    return len(outputs[0]['y'])\n")
    evaluation = Evaluation(Data((tmp_path / "long.npy",)), metric=Function(tmp_path / "metric.py", "length"))
    with collected_warnings():
        result = api.evaluate(mblt, package, Settings(), evaluation, 1)
    runs = onnxruntime_of(built / "model.onnx"), npumake.load(built / "model.mxq").run
    assert result.sqnr_db == pytest.approx(sqnr(*(along(run, steps)["y"] for run in runs)), abs=0.1)
    assert (result.samples, result.metric.score.quantized) == (1, 90)


def test_tuning_and_analysis_work_on_sequences(built, tmp_path):
    mblt, data = load_mblt(built / "model.mblt"), save_sequences(tmp_path / "calib", steps=8)
    settings = Settings.from_data({"quantization": {"effort": "high", "budget": {"min_sqnr_db": 20}}})
    with collected_warnings():
        statistics = api.calibrate(mblt.graph, settings, data, False, 1)
        tuning = api.tune(mblt, statistics, settings, Evaluation(data), 1)
        stages = mblt, statistics, settings, tuning
        found = api.analyze(*stages, Evaluation(data), 1, Evaluation(data), Scope(trials=0))
    assert tuning.budget["measured"]["samples"] == 2  # Those that the weights were not fitted to.
    assert found["samples"] == 4
    assert {row["activation_bits"] for row in found["layers"] if row["name"] == "state"} == {16}


def test_run_feeds_the_state_back_and_saves_every_step(built, tmp_path):
    assert f"0.npz: {STEPS} steps" in command("run", built / "model.mxq", built / "calib/0.npz", "-o", tmp_path)
    expected = along(npumake.load(built / "model.mxq").run, sequence(0))
    np.testing.assert_array_equal(np.load(tmp_path / "0.outputs.npz")["y"], expected["y"])


def test_a_package_that_ends_before_its_state_leaves_the_feedback_to_the_application(tmp_path):
    mblt = parsed(leaky_integrator("CumSum"), tmp_path, inputs=FED, cpu_offload=False)
    settings, data = Settings.from_data({"cpu_offload": False}), save_sequences(tmp_path / "calib", steps=3)
    with collected_warnings() as warnings:
        api.write_package(mblt, data, settings, tmp_path / "model.mxq", 1)
    assert any("feed it back in the application" in each for each in warnings)
    assert load_mxq(tmp_path / "model.mxq").state == ()


@pytest.fixture(scope="module")
def gained(tmp_path_factory):
    """A streaming graph with a second input that samples give."""
    net = Net()
    x = net.Mul(net.input("x", [1, 8]), net.input("gain", [1, 1]))
    model = net.model(net.Add(net.MatMul(x, net.weights(8, 6)), net.input("state", [1, 6]), out="next_state"))
    return parsed(model, tmp_path_factory.mktemp("gained"), inputs=FED).graph


@pytest.mark.parametrize("shape", [(5, 1, 8), (5, 8), (1, 5, 8)])
@pytest.mark.parametrize("gain", [np.arange(5.0), np.array(2.0)])
def test_a_sequence_may_be_saved_in_any_of_the_usual_shapes(gained, tmp_path, shape, gain):
    np.savez(tmp_path / "a.npz", x=sequence(0, 5).reshape(shape), gain=gain)
    reader = Reader(gained, Settings())
    (sample,) = reader.samples(Data((tmp_path,)))
    steps = [each.tensors for each in reader.steps(sample)]
    np.testing.assert_array_equal([each["x"] for each in steps], sequence(0, 5))
    np.testing.assert_array_equal([each["gain"].item() for each in steps], np.broadcast_to(gain, 5))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (3, 5, 8)}, "in a file of its own, as [STEPS, 1, 8]"),
        ({"x": (40,)}, "is not one sequence of steps"),
        ({"x": (5, 8), "gain": (4,)}, 'unequal counts of steps: 5 for "x"'),
        ({"x": (5, 8), "state": (1, 6)}, 'holds the state "state"'),
        ({"x": (1, 8)}, "has only one step"),
    ],
)
def test_a_file_that_is_not_one_sequence_is_refused(gained, tmp_path, shapes, message):
    np.savez(tmp_path / "a.npz", **{name: np.ones(shape) for name, shape in ({"gain": ()} | shapes).items()})
    with pytest.raises(NpumakeError, match=f"(?s)a.npz: .*{re.escape(message)}"):
        api.calibrate(gained, Settings(), Data((tmp_path,)), False, 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (InputSetting(fed_from="next_stat"), r'"next_stat", which is not an output\n.*next_state'),
        (InputSetting(fed_from="y"), r'\[1, 6\], but its output "y" is float32 \[1, 4\]\n.*"next_state"'),
        (InputSetting(value=0, fed_from="next_state"), "both a value and an output"),
    ],
)
def test_a_pair_that_cannot_be_fed_back_is_refused(built, setting, message):
    with pytest.raises(NpumakeError, match=message):
        api.import_model(built / "model.onnx", {"state": setting}, None, 1)


@pytest.mark.parametrize("state", [{"state": np.zeros((20, 6))}, {"state": np.tile(np.arange(6.0), (20, 1))}, {}])
def test_state_that_is_constant_or_left_out_of_the_samples_suggests_from(tmp_path, state):
    np.savez(tmp_path / "calib.npz", x=sequence(0, 20), **state)
    with pytest.raises(NpumakeError, match=re.escape("inputs: {state: {from: next_state}}")):
        compiled(tmp_path, calib_data_path=tmp_path / "calib.npz")


def test_an_input_with_the_shape_of_an_output_may_be_fixed_or_vary(tmp_path):
    np.savez(tmp_path / "zeros.npz", x=sequence(0, 20), state=np.zeros((20, 6)))
    np.savez(tmp_path / "varied.npz", x=sequence(0, 20), state=sequence(1, 20)[..., :6])
    fixed = npumake.load(compiled(tmp_path, calib_data_path=tmp_path / "zeros.npz", input_values={"state": 0}))
    assert [each.name for each in fixed.inputs] == ["x"]
    assert load_mxq(compiled(tmp_path, calib_data_path=tmp_path / "varied.npz")).state == ()
