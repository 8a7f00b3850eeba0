"""Every row of the table of options does what it says."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from npumake import qb
from npumake.config.named import find
from npumake.config.resources import built_in
from npumake.config.settings import read_settings
from npumake.errors import ConfigError, collected_warnings
from npumake.graph import devices
from npumake.graph.mblt import load_mblt
from npumake.package.mxq import load_mxq
from npumake.qb.keywords import resolve
from npumake.toolchains.mobilint.option_values import nested, read_config
from npumake.toolchains.mobilint.options import CHECKED, EFFECT, NOTICE, OPTIONS, REFUSED
from npumake.toolchains.mobilint.translate import own_settings

USUAL = {"model": "net.onnx", "targetDevice": "aries-rb", "calibDataPaths": "calib", "device": "cpu"}
PLAIN = {"npumake": {"quantization": {"mixed_precision": False}}}
VIT = {"model": "vit.onnx", "calibDataPaths": "tokens", **PLAIN}
UINT8 = {"calibDataPaths": "photos", "uint8Input.apply": True}
LLM = {"model": "llama.onnx", "calibDataPaths": "text", "llm.apply": True}
HALVING = [{"op": "normalize", "std": 2}]
EFFECTS = {
    "targetDevice": ("regulus-rb", {}),
    "calibDataPaths": ("calib/000.npy", {}),
    "savePaths": ("other.mxq", {}),
    "inferenceScheme": ("global4", {}),
    "useRandomCalib": (True, {"calibDataPaths": None}),
    "cpuOffload": (True, {"model": "det.onnx"}),
    "uint8Input.apply": (True, {"calibDataPaths": "photos"}),
    "uint8Input.inputs": (["a"], {**UINT8, "model": "pair.onnx", "calibDataPaths": None, "useRandomCalib": True}),
    "uint8Input.divisionFactor": (128, UINT8),
    "preprocessing.apply": (True, {"calibDataPaths": "photos", "preprocessing.pipeline": HALVING}),
    "preprocessing.pipeline": (HALVING, {"calibDataPaths": "photos", "preprocessing.apply": True}),
    "calibration.method": (2, {}),
    "calibration.mode": (0, {}),
    "calibration.maxPercentile.percentile": (0.99, {"calibration.mode": 1}),
    **{key: (16, VIT) for key in OPTIONS if key.startswith("bit.transformer") and "router" not in key},
    "bit.layerOverrides.activation16Bits": (["Relu*"], PLAIN),
    "bit.layerOverrides.weight16Bits": (["Gemm*"], {}),
    "bit.layerOverrides.weight8Bits": (["Gemm*"], {"bit.layerOverrides.weight16Bits": ["Gemm*"]}),
    "hessianQuant.apply": (True, {}),
    "llm.apply": (True, LLM | {"llm.apply": False}),
    "llm.attributes.maxCacheLength": (32, LLM),
    "llm.attributes.maxCoreDataLength": (4, LLM),
    "npumake": ({"quantization": {"weight_bits": 4}}, {}),
    "config_save_path": ("record.json", {}),
    "feed_dict": ({"image": np.zeros((1, 3, 16, 16))}, {"model": "open.onnx"}),
    "save_subgraph_type": (2, {}),
    "output_subgraph_path": ("parsed.mblt", {}),
    "yolo_decode_include": (True, {"model": "det.onnx"}),
    "layer_bias_correction": (True, {}),
}
"""A value for each, and the options beside which it matters."""
TESTED_APART = {"device", "hf_config", "model_part", "target"}
"""These need a GPU, or Transformers: see test_qb_transformers.py."""
_seen = {}


def call(options):
    keywords = {key: value for key, value in options.items() if key == "model" or OPTIONS[key].is_keyword}
    return keywords | {"compile_config": nested({k: v for k, v in options.items() if k not in keywords})}


def result(options):
    """The files that are written, and the machine code. What a package merely records of its settings is left out."""
    if (key := repr(options)) not in _seen:
        before = set(Path().iterdir())
        try:
            with collected_warnings():
                package = load_mxq(Path(qb.mxq_compile(**call(options))))
        except ConfigError:
            return None
        written = sorted(set(Path().iterdir()) - before)
        code = hashlib.sha256(package.binaries[0].code + package.binaries[0].constants).hexdigest()
        _seen[key] = (
            [each.name for each in written],
            code,
            package.target.name,
            "cpu_tail" in package.entry_point.segment_names,
        )
        for each in written:
            each.unlink()
    return _seen[key]


def example(option):
    """A value that asks for something."""
    if "enum" in option.schema:
        return next(each for each in reversed(option.schema["enum"]) if each not in (option.default, *option.exact))
    special = {"ffn": {"up": 8, "down": 16}, "autoConvertFormat": False, "maxSequenceLength": 32}
    by_type = {"boolean": True, "string": "x", "object": {"x": 1}, "integer": 3, "number": 0.9}
    return special.get(option.key.rpartition(".")[2], by_type.get(str(option.schema.get("type")), "x"))


def alone(option):
    sections = (option.key.rsplit(".", depth)[0] for depth in (1, 2, 3))
    switches = {f"{each}.apply": True for each in sections if f"{each}.apply" in OPTIONS}
    keywords = call({"device": "cpu", **switches, option.key: example(option)})
    with collected_warnings() as notices:
        own_settings(resolve(keywords))
    return "\n".join(notices)


def with_treatment(treatment):
    return pytest.mark.parametrize("key", [key for key, option in OPTIONS.items() if option.treatment == treatment])


@pytest.mark.slow
@pytest.mark.parametrize(
    "key", [k for k, o in OPTIONS.items() if (o.treatment == EFFECT or o.exact) and k not in TESTED_APART]
)
def test_what_takes_effect_changes_the_result(project, key):
    value, beside = EFFECTS[key]
    assert (changed := result(USUAL | beside | {key: value})) and changed != result(USUAL | beside)


def test_every_notice_and_refusal_names_its_option():
    for key, option in OPTIONS.items():
        if option.treatment == NOTICE:
            assert key in alone(option) and option.does[:15].replace("`", '"') in alone(option), key
        elif option.treatment == REFUSED:
            with pytest.raises(ConfigError, match=f"{key}: is refused\n  ."):
                alone(option)


@with_treatment(CHECKED)
def test_what_is_checked_can_fail(project, key):
    wrong = {"imageChannels": 1, "configVersion": "2.0"}[key]
    with pytest.raises(ConfigError, match=key):
        qb.mxq_compile(**call(USUAL | {"targetDevice": "regulus-rb", key: wrong}))


def settings_of(**keywords):
    with collected_warnings() as notices:
        settings = own_settings(resolve({"device": "cpu", **keywords}))
    assert settings.pop("device") == "cpu"
    return settings, notices


@pytest.mark.parametrize(
    ("keywords", "has_gpu", "device", "notice"),
    [
        ({}, False, "cpu", '"gpu" falls back to the CPU'),
        ({}, True, "gpu", None),
        ({"device": "cuda:1"}, True, "gpu", "CUDA_VISIBLE_DEVICES"),
        ({"device": "cpu"}, True, "cpu", None),
        ({"compile_config": {"npumake": {"device": "cpu"}}}, True, "cpu", None),
    ],
)
def test_the_device_is_the_gpu_where_there_is_one(project, monkeypatch, keywords, has_gpu, device, notice):
    monkeypatch.setattr(devices, "_working_gpu", lambda: "CUDAExecutionProvider" if has_gpu else devices.CPU)
    with collected_warnings() as notices:
        qb.mblt_compile("net.onnx", "device.mblt", "aries-rb", **keywords)
    assert load_mblt(Path("device.mblt")).settings.get("device", "cpu") == device
    assert [notice in each for each in notices] == ([True] if notice else [])


@pytest.mark.parametrize("suffix", ["yaml", "json"])
@pytest.mark.parametrize("preset", [None, *built_in("preset")])
def test_a_dump_loads_to_the_presets_own_settings(tmp_path, preset, suffix):
    qb.dump_default_config(file := tmp_path / f"config.{suffix}", preset)
    dumped = (json.loads if suffix == "json" else yaml.safe_load)(file.read_text())
    assert "calibration" in dumped["quantization"] and not dumped.keys() & {"cpuOffload", "targetDevice", "npumake"}
    assert settings_of(compile_config=file) == (read_settings(find("preset", preset)) if preset else {}, [])
    assert qb.CompileConfig.from_file(file) == (qb.CompileConfig.from_preset(preset) if preset else qb.CompileConfig())


def test_a_preset_of_ones_own_keeps_what_the_vendor_cannot_say(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "quantization: {weight_bits: 4, range: minmax}\npreprocessing: [{op: normalize, divide: 2}]"
    )
    qb.dump_default_config(tmp_path / "dump.yaml", str(tmp_path / "own.yaml"))
    assert settings_of(compile_config=tmp_path / "dump.yaml")[0] == read_settings(tmp_path / "own.yaml")


def test_precedence_is_keyword_then_sub_config_then_file_then_preset(tmp_path):
    (file := tmp_path / "c.yaml").write_text("calibration: {mode: 0}\nhessianQuant: {apply: true}")
    layers = {"config_preset": "yolo_640", "compile_config": file}
    settings, (notice,) = settings_of(**layers)
    assert settings["quantization"] == {"range": "minmax", "effort": "high"} and len(settings["preprocessing"]) == 2
    assert "both the preset yolo_640 and a config" in notice
    layers["calibration_config"] = qb.CalibrationConfig(mode=2)
    assert settings_of(**layers)[0]["quantization"]["range"] == "mse"
    assert settings_of(**layers, quantize_method="maxpercentile")[0]["quantization"]["range"] == "percentile"


def test_the_classes_take_both_spellings_and_their_sections_can_be_changed():
    weight = qb.BitConfig.Transformer.Weight
    bits = qb.BitConfig(
        transformer={"weight": weight(query=4, ffn=weight.Ffn(up=8))}, layerOverrides={"weight_16bits": ["a"]}
    )
    assert (bits.transformer.weight.query, bits.layer_overrides.weight16Bits) == (4, ["a"])
    assert qb.CalibrationConfig().max_percentile.percentile == 0.9999 and qb.Uint8InputConfig().division_factor == 255
    config = qb.CompileConfig.from_preset("yolo_640")
    config.calibration = qb.CalibrationConfig(max_percentile=qb.CalibrationConfig.MaxPercentile(percentile=0.99))
    config.preprocessing.pipeline[0]["height"] = 320
    config.bit.layer_overrides.activation_16bits.append("b")
    config.cpu_offload = True
    settings, notices = settings_of(compile_config=config)
    assert settings["quantization"] == {
        "range": "percentile",
        "percentile": 99,
        "overrides": [{"match": ["b"], "activation_bits": 16}],
    }
    assert settings["preprocessing"][0]["height"] == 320 and settings["cpu_offload"] and not notices
    assert qb.CompileConfig.model_validate(config.model_dump()) == config != qb.CompileConfig()
    with pytest.raises(ConfigError, match='CalibrationConfig: metod: unknown key\n  did you mean "method"'):
        qb.CalibrationConfig(metod=1)
    with pytest.raises(AttributeError, match="cpu_offload"):
        config.cpu_ofload = True


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"calib_path": "x"}, 'calib_path: unknown keyword\n  did you mean "calib_data_path"'),
        ({"compile_config": {"quantization": {"range": "mse"}}}, "go under  npumake:"),
        ({"config_preset": "multimodal"}, "compile the vision tower"),
        ({"inference_scheme": "globl8"}, 'did you mean "global8"'),
        ({"quantize_percentile": 99.9}, "as in 0.9999"),
        ({"percentile": 0.9, "quantize_percentile": 0.8}, "keep one"),
        ({"bit_config": qb.CalibrationConfig(mode=1)}, "bit_config: mode: unknown key"),
    ],
)
def test_wrong_keywords(keywords, message):
    with pytest.raises(ConfigError, match=message):
        settings_of(**keywords)


@pytest.mark.parametrize(
    ("step", "uint8", "expected", "notice"),
    [
        ({"scaleToUint8": True, "mean": 0.5}, {"apply": True}, {"divide": 255, "mean": 0.5, "fuse": True}, None),
        ({"mean": 0.5}, {"apply": True}, {"divide": 255, "mean": 0.5, "fuse": True}, None),
        ({"mean": 128}, {"apply": True}, {"divide": 1, "mean": 128, "fuse": True}, "count grey levels"),
        ({"fuseIntoFirstLayer": True}, {}, {"fuse": True}, "takes uint8 pixels"),
        ({"fuseIntoFirstLayer": True}, {"apply": False}, {}, "left to the application"),
        ({}, {"divisionFactor": 2}, {}, "uint8Input.apply is not true"),
    ],
)
def test_pixels_are_divided_once(step, uint8, expected, notice):
    pipeline = {"apply": True, "pipeline": [{"op": "normalize", **step}]}
    settings, notices = settings_of(preprocessing_config=pipeline, uint8_input_config=uint8)
    assert settings["preprocessing"] == [{"op": "normalize", **expected}]
    assert [notice in each for each in notices] == [True] * bool(notice)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(project, encoding):
    (project / "sub").mkdir()
    shutil.move("calib", "sub/calib")
    text = '{\n\t"calibDataPaths": ["sub\\\\calib"],\n\t"quantization": {"calibration": {"mode": 0}}\n}\n'
    Path("C.JSON").write_text(text, encoding, newline="\r\n")
    values = {key: entry.value for key, entry in read_config(Path("C.JSON")).items()}
    assert values == {"calibDataPaths": ["sub/calib"], "calibration.mode": 0}


def test_every_mistake_in_a_file_is_named_with_its_line(project):
    Path("c.yaml").write_text(
        "cpuOfload: true\ncalibration: {mode: 1}\nquantization:\n  calibration: {mode: 7}\n"
        "preprocessing:\n  pipeline:\n    - {op: centreCrop}\n"
        "    - {op: letterbox, height: 8, width: 8, pad: 1}\nbit: 8"
    )
    with pytest.raises(ConfigError) as caught:
        read_config(Path("c.yaml"))
    for expected in (
        'c.yaml:1: cpuOfload: unknown key\n  did you mean "cpuOffload"',
        "c.yaml:4: quantization.calibration.mode: is also given at c.yaml:2",
        "c.yaml:4: quantization.calibration.mode: 7 is not allowed",
        'c.yaml:7: preprocessing.pipeline[0].op: "centreCrop" is not allowed\n  did you mean "centerCrop"',
        "c.yaml:8: preprocessing.pipeline[1].pad: unknown key",
        "c.yaml:9: bit: found 8",
    ):
        assert expected in str(caught.value)


def test_the_mblt_gives_target_offload_and_settings_and_refuses_others(project):
    with collected_warnings() as notices:
        qb.mblt_compile("det.onnx", "det.mblt", "regulus-rb", cpu_offload=True, uint8_input_config={"apply": True})
        qb.mxq_compile("det.mblt", calib_data_path="photos", inference_scheme="all", config_save_path="saved.yaml")
        qb.mxq_compile("det.onnx", compile_config="saved.yaml", target_device="regulus-rb", save_path="again.mxq")
    package = load_mxq(Path("tmp.mxq"))
    assert (package.target.name, "cpu_tail" in package.entry_point.segment_names, list(package.pixel_inputs)) == (
        "regulus-rb",
        True,
        ["image"],
    )
    assert Path("tmp.mxq").read_bytes() == Path("again.mxq").read_bytes()
    assert any("falls back to the CPU" in each for each in notices) and list(package.schemes) == ["single"]
    for keywords, message in (
        ({"target_device": "aries-rb"}, "target_device: is aries-rb, but det.mblt was parsed with regulus-rb"),
        ({"cpu_offload": False}, "cpu_offload: is False, but det.mblt was parsed with True"),
        ({"yolo_decode_include": True}, "yolo_decode_include: is True"),
    ):
        with pytest.raises(ConfigError, match=message):
            qb.mxq_compile("det.mblt", calib_data_path="photos", device="cpu", **keywords)
    qb.get_body_subgraph("det.mblt", "body.mblt")
    assert [each.kind for each in load_mblt(Path("body.mblt")).segments] == ["npu_body"]
    assert qb.read_provenance("body.mblt")["body"] == qb.read_provenance("det.mblt")["body"]
