"""The aliases and the vendor's commands, each in a process of its own, and real models as its users compile them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import npumake
from harness import onnxruntime_of, sqnr
from npumake import qb
from npumake.qb import runtime
from reference import MODELS

BANNER = "run on npumake's simulator, not on Mobilint chips"
ALIASES = Path(npumake.__file__).parents[1]


def python(*arguments, status=0, path=None):
    env = os.environ | ({"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {})
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env, timeout=900)
    assert run.returncode == status and "Traceback" not in run.stderr, run.stderr
    return run


def command(line, status=0):
    return python("-m", "qbcompiler", *line.split(), status=status)


@pytest.mark.slow
def test_the_documented_calls(project):
    script = """if True:
        from qbcompiler import mblt_compile, mxq_compile
        from qbcompiler.calibration import make_calib, make_calib_man
        from qbcompiler.configs import OptqConfig
        import numpy, qbcompiler.configs, qbruntime
        mblt_compile(model="net.onnx", backend="onnx", target_device="aries-rb", mblt_save_path="net.mblt")
        mxq_compile(model="net.mblt", calib_data_path="calib", config_preset="classification", save_path="net.mxq")
        model = qbruntime.Model("net.mxq", qbruntime.ModelConfig())
        model.launch(qbruntime.Accelerator(0))
        print(model.infer(numpy.load("calib/000.npy"))[0].argmax())
    """
    run = python("-c", script)
    expected = onnxruntime_of("net.onnx")({"image": np.load("calib/000.npy").transpose(2, 0, 1)[None]})["logits"]
    assert int(run.stdout) == expected.argmax() and run.stderr.count(BANNER) == 1


def test_the_vendors_parser_has_two_names_and_refuses_the_rest():
    script = """if True:
        import qbcompiler
        from qbcompiler.model_dict.parser.backend.torch.object_wrapper import set_attention_mask
        from qbcompiler.model_dict.parser.backend.torch.util import wrap_tensor
        assert (wrap_tensor, set_attention_mask) == (qbcompiler.wrap_tensor, qbcompiler.set_attention_mask)
        try:
            from qbcompiler.model_dict.parser.parser import ModelParser
        except ImportError as error:
            print(error)
    """
    assert "vision-language models, which need it, cannot be compiled this way" in python("-c", script).stdout


@pytest.mark.parametrize("order", [1, -1])
def test_the_vendors_packages_win_wherever_they_are_on_the_path(tmp_path, order):
    for name in ("qbcompiler", "qbruntime"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("from . import configs")
        (tmp_path / name / "configs.py").write_text("WHOSE = 'theirs'")
    (tmp_path / "qbcompiler/__main__.py").write_text(
        "import sys; from .configs import WHOSE; print(WHOSE, *sys.argv[1:])"
    )
    path = [ALIASES, tmp_path][::order]
    run = python(
        "-c", "import qbruntime as r; from qbcompiler.configs import WHOSE; print(WHOSE, r.configs.WHOSE)", path=path
    )
    assert (run.stdout, run.stderr) == ("theirs theirs\n", "")
    assert python("-m", "qbcompiler", "presets", path=path).stdout == "theirs presets\n"


@pytest.mark.slow
def test_the_documented_commands(project):
    command(
        "parse --model det.onnx --backend onnx --target-device regulus-rb --cpu-offload "
        "--config-preset yolo_640 --output det.mblt"
    )
    command("dump-config --preset yolo_640 --output config.yaml")
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace("640", "16"))
    command("quantize --mblt det.mblt --calib-data-path photos --compile-config config.yaml --output det.mxq")
    command(
        "compile --model det.onnx --target-device regulus-rb --cpu-offload --calib-data-path photos "
        "--compile-config config.yaml --output whole.mxq --device cpu"
    )
    assert Path("det.mxq").read_bytes() == Path("whole.mxq").read_bytes()
    command("extract-body --mblt det.mblt --output body.mblt")
    info = json.loads(command("info --mblt body.mblt").stdout)
    assert (info["model"], info["target_device"], info["segments"]) == ("det.onnx", "regulus-rb", ["npu_body"])
    assert "[1, 4, 8, 6]" in command("parse --model open.onnx --input-shape image=1,3,8,6 --output open.mblt").stdout
    assert "det.onnx is valid" in command("validate --model det.onnx --target-device aries-rb").stdout
    assert "yolo_1280" in command("presets").stdout
    refusal = command("quantize --mblt det.mblt --use-random-calib --target-device aries-rb --output x.mxq", status=2)
    assert "is aries-rb, but det.mblt was parsed with regulus-rb" in refusal.stderr


@pytest.mark.slow
@pytest.mark.long
def test_resnet50_gives_the_float_models_classes(shared, tmp_path):
    mean, std, source = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], MODELS["resnet50"].file
    pipeline = [
        {"op": "resize", "size": 256, "mode": "bilinear"},
        {"op": "centerCrop", "height": 224, "width": 224},
        {"op": "normalize", "scaleToUint8": True, "mean": mean, "std": std, "fuseIntoFirstLayer": True},
    ]
    path = qb.mxq_compile(
        model=source,
        calib_data_path=shared / "data/imagenet/calib",
        save_path=tmp_path / "resnet50.mxq",
        inference_scheme="all",
        image_channels=3,
        preprocessing_config=qb.PreprocessingConfig(
            apply=True, auto_convert_format=True, pipeline=pipeline, input_configs={}
        ),
        uint8_input_config=qb.Uint8InputConfig(apply=True, inputs=[]),
        calibration_config=qb.CalibrationConfig(
            method=1, output=0, mode=1, max_percentile={"percentile": 0.9999, "topk_ratio": 0.01}
        ),
    )
    (config := runtime.ModelConfig()).set_single_core_mode(1)
    (model := runtime.Model(path, config)).launch()
    name, reference, results = npumake.load(path).inputs[0].name, onnxruntime_of(source), []
    for photo in sorted((shared / "data/imagenet/eval").iterdir())[::9]:
        whole = np.asarray(Image.open(photo).convert("RGB"))
        top, left = ((size - 224) // 2 for size in whole.shape[:2])
        pixels = whole[top : top + 224, left : left + 224]
        (expected,) = reference({name: np.float32((pixels / 255 - mean) / std).transpose(2, 0, 1)[None]}).values()
        results.append((expected, model.infer(pixels)[0]))
    expected, actual = np.swapaxes(results, 0, 1)
    same = int((expected.argmax(-1) == actual.argmax(-1)).sum())
    print(f"{same} of {len(results)} classes, {sqnr(expected, actual):.1f} dB")
    assert same >= 0.96 * len(results) and sqnr(expected, actual) > 28


@pytest.mark.slow
@pytest.mark.long
def test_yolox_detects_what_the_float_model_does(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, coco = shared / "models/onnx/yolox_nano_416_nms.onnx", shared / "data/coco"
    command(
        f"parse --model {source} --backend onnx --target-device aries-rb --cpu-offload "
        "--config-preset yolo_640 --output net.mblt"
    )
    command("extract-body --mblt net.mblt --output body.mblt")
    command("dump-config --preset yolo_640 --output config.yaml")
    config = yaml.safe_load(Path("config.yaml").read_text())
    config["preprocessing"]["pipeline"][0] |= {"height": 416, "width": 416}
    config["preprocessing"]["pipeline"].append({"op": "colorConvert", "format": "BGR"})
    config["uint8Input"]["divisionFactor"] = 1
    Path("config.yaml").write_text(yaml.safe_dump(config))
    for name in ("net", "body"):
        command(
            f"quantize --mblt {name}.mblt --calib-data-path {coco}/calib "
            f"--compile-config config.yaml --output {name}.mxq"
        )
    (model := runtime.Model("net.mxq")).launch()
    name, reference, found, wanted = npumake.load("net.mxq").inputs[0].name, onnxruntime_of(source), 0, 0
    for photo in sorted((coco / "eval").iterdir())[:32]:
        bgr, pixels = np.asarray(Image.open(photo).convert("RGB"))[..., ::-1], np.full((416, 416, 3), 114, np.uint8)
        pixels[: bgr.shape[0], : bgr.shape[1]] = bgr
        expected = reference({name: np.float32(pixels.transpose(2, 0, 1)[None])})
        rows = model.infer(pixels)[list(expected).index("batchno_classid_x1y1x2y2")]
        for row in expected["batchno_classid_x1y1x2y2"][expected["score"].ravel() > 0.5]:
            wanted += 1
            found += any(each[1] == row[1] and np.abs(each[2:] - row[2:]).max() < 12 for each in rows)
    print(f"{found} of {wanted} boxes")
    assert wanted > 30 and found > 0.85 * wanted
