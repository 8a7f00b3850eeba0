"""An Ethos-U's deployed files, its runner, and what happens when Vela or a target file is at fault."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from device_builds import ALL_NARROW, job_for
from ethos_checks import sqnr_db

from nets import Net, small_cnn
from npumake.errors import ConfigError, NpumakeError
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.ethos import installation, vela
from npumake.toolchains.ethos.toolchain import TOOLCHAIN
from reference import MODELS

GUIDE = Path(__file__).parents[2] / "docs/guide/ethos.md"
USER = """
import sys, pathlib
sys.modules["npumake"] = None
import numpy, run_ethos
numpy.savez("results.npz", **run_ethos.run(pathlib.Path("deploy"), numpy.load("sample.npz")))
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    prepared = job_for(small_cnn(), tmp_path_factory.mktemp("small"), "ethos-u55-128", count=8)
    return prepared, TOOLCHAIN.emit(prepared.job)


def test_the_guides_program_runs_a_deploy_folder_without_npumake(tmp_path):
    net = Net()
    x = net.CumSum(net.input("x", [1, 3, 8, 6]), np.int64(1))
    x = net.Relu(net.conv(x, 3, 4), out="map")
    model = net.model(x, net.CumSum(net.conv(x, 4, 5), np.int64(2), out="y"))
    mixed = ALL_NARROW | {"overrides": [{"match": "Conv_3", "activation_bits": 16}]}
    prepared = job_for(model, tmp_path, "ethos-u85-256", count=8, quantization=mixed)
    files = prepared.package().deployed_files
    assert set(files) == {"cpu_head.onnx", "model.tflite", "model_vela.tflite", "cpu_tail.onnx", "model.json"}
    assert b'"int16"' in files["model.json"] and b'"int8"' in files["model.json"]
    (tmp_path / "deploy").mkdir()
    for name, data in files.items():
        (tmp_path / "deploy" / name).write_bytes(data)
    (program,) = re.findall(r'```python title="run_ethos.py"\n(.*?)```', GUIDE.read_text(), re.DOTALL)
    (tmp_path / "run_ethos.py").write_text(program)
    np.savez(tmp_path / "sample.npz", **prepared.samples[0])
    subprocess.run([sys.executable, "-c", USER], cwd=tmp_path, check=True, timeout=120)
    results = np.load(tmp_path / "results.npz")
    for name, expected in prepared.reference(prepared.samples[0]).items():
        assert sqnr_db(expected, results[name]) > 25


def test_the_files_are_the_same_every_time_and_can_be_read_in_place(small):
    prepared, deployment = small
    assert TOOLCHAIN.emit(prepared.job) == deployment
    assert TOOLCHAIN.cycle_estimator(prepared.job.target)(prepared.job.bodies[0]) == deployment.estimate.cycles
    assert deployment.estimate.latency_ms == pytest.approx(deployment.estimate.cycles / 500e3)
    assert deployment.estimate.sram_bytes >= 16 * 16 * 8 and deployment.estimate.dram_traffic_bytes > 1000
    data = deployment.files["model.tflite"]
    start, file = np.frombuffer(data, np.uint8).ctypes.data, schema.Model.GetRootAs(data)
    assert {(file.Buffers(n).DataAsNumpy().ctypes.data - start) % 16 for n in range(1, file.BuffersLength())} == {0}


def test_the_runner_serves_several_threads_and_refuses_what_integers_cannot_hold(small):
    prepared, deployment = small
    runner = TOOLCHAIN.runner(ProgramFiles(deployment.files, ["image"], ["logits"]), prepared.job.target, 1)
    alone = [runner.run(sample)["logits"] for sample in prepared.samples]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(
            [each["logits"] for each in threads.map(runner.run, prepared.samples * 4)], alone * 4
        )
    with pytest.raises(NpumakeError, match='NaN reaches the NPU in "image"'):
        runner.run({"image": np.full((1, 3, 16, 16), np.nan, np.float32)})
    with pytest.raises(NpumakeError, match=r"takes \[1, 3, 16, 16\]"):
        runner.run({"image": np.zeros((1, 16, 16, 3), np.float32)})


def test_a_smaller_arena_cache_reaches_vela(small):
    prepared, _ = small
    roomy = replace(prepared.job.target, accelerator="ethos-u65-256", system_config="Ethos_U65_High_End")
    roomy = replace(roomy, memory_mode="Dedicated_Sram")
    used = [
        TOOLCHAIN.emit(replace(prepared.job, target=target)).estimate.sram_bytes
        for target in (roomy, replace(roomy, arena_cache_bytes=2048))
    ]
    assert used[0] > 2048 >= used[1]


@pytest.mark.parametrize(
    ("change", "choice"),
    [
        ({"accelerator": "ethos-u55-512"}, "ethos-u55-256"),
        ({"system_config": "Ethos_U85_SYS_DRAM_Low"}, "Ethos_U55_Deep_Embedded"),
        ({"memory_mode": "Shared"}, "Shared_Sram"),
        ({"memory_mode": "Dedicated_Sram"}, "Sram_Only"),
    ],
)
def test_a_name_that_vela_lacks_is_refused_with_the_choices(small, change, choice):
    job = small[0].job
    ((key, value),) = change.items()
    with pytest.raises(ConfigError, match=rf'ethos-u55-128: {key} "{value}".*\n.*{choice}'):
        TOOLCHAIN.emit(replace(job, target=replace(job.target, **change)))


@pytest.mark.parametrize(
    ("ending", "message"),
    [("os.kill(os.getpid(), 9)", "crashed"), ("time.sleep(600)", "did not finish"), ("", "ended without a result")],
)
def test_a_fault_of_velas_is_an_error_with_its_log(small, monkeypatch, ending, message):
    script = f"import os, time; print('its last words', flush=True); {ending}"
    monkeypatch.setattr(vela, "COMMAND", (sys.executable, "-S", "-c", script))
    job = small[0].job
    with pytest.raises(NpumakeError, match=rf"Vela {message}.*\n  \| its last words"):
        TOOLCHAIN.emit(replace(job, target=replace(job.target, timeout_s=2 if "sleep" in ending else 600)))


def test_a_missing_vela_says_what_to_install(small, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(installation.metadata, "version", absent)
    with pytest.raises(ConfigError, match=r"needs ethos-u-vela\n.*npumake\[ethos\]"):
        TOOLCHAIN.emit(small[0].job)


@pytest.mark.slow
def test_float_resnet_8_is_as_quick_as_the_reference_int8_file(tmp_path, shared):
    folder = shared / "models/tflite"
    job = job_for(
        folder / "resnet8_cifar_float.tflite", tmp_path, "ethos-u55-128", count=4, quantization=ALL_NARROW
    ).job
    reference = vela.compiled((folder / "resnet8_cifar_int8.tflite").read_bytes(), job.target)
    assert TOOLCHAIN.cycle_estimator(job.target)(job.bodies[0]) <= 1.05 * reference.estimate.cycles


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
def test_every_layer_of_a_shuffling_detector_is_on_the_npu(tmp_path):
    prepared = job_for(MODELS["fastestdet_352"].file, tmp_path, "ethos-u55-128", count=2)
    assert {account.device for account in TOOLCHAIN.emit(prepared.job).accounts.values()} == {"npu"}
    assert {node.op for node in prepared.mblt.cpu_nodes} <= {"Concat"}
