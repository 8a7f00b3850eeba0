"""The vendor's forms of calibration data, and qbruntime."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import npumake
from harness import onnxruntime_of, sqnr
from npumake import qb
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from npumake.fleet.manifest.starter import StarterOptions, write_starter
from npumake.qb import runtime

pytestmark = pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")
RECIPE = """
Datatype: Image
GetImage: {to_float32: false, channel_order: BGR}
Pre-Order: [ResizeTorch, CenterCrop, Normalize, SetOrder]
Pre-processing:
  ResizeTorch: {size: 16, interpolation: bilinear}
  CenterCrop: {size: [8, 16]}
  Normalize: {mean: [0.5, 0.5, 0.5], std: 0.25, to_float_div255: true}
  SetOrder: {shape: CHW}
"""


def compiled(data, model="net.onnx", **keywords):
    return Path(qb.mxq_compile(model, calib_data_path=data, **keywords)).read_bytes()


def json_list(rows, shapes=([1, 16, 16, 3],) * 2):
    text = json.dumps({"info": {"input names": ["b", "a"], "input shapes": shapes}, "calib paths": rows}, indent=1)
    Path("list.json").write_text(text, "utf-8-sig", newline="\r\n")
    return "list.json"


def test_hwc_chw_and_lists_from_windows_give_one_package(project):
    files, _ = sorted(Path("calib").iterdir()), Path("lists").mkdir()
    for file in files:
        np.save(f"lists/{file.name}", np.load(file).transpose(2, 0, 1))
    Path("lists/beside.txt").write_text("".join(f"{each.name}\n\n" for each in files), "utf-8-sig", newline="\r\n")
    Path("lists/cwd.TXT").write_text("".join(f".\\calib\\{each.name}\n" for each in files), "utf-16", newline="\r\n")
    assert len({compiled(data) for data in ("calib", "lists", "lists/beside.txt", "lists/cwd.TXT", files)}) == 1
    Path("lists/wrong.txt").write_text("calib/000.npy\nC:\\data\\x.npy\n")
    with pytest.raises(NpumakeError, match=r"wrong.txt: no photo, clip, .npy or .npz file is at line 2 \("):
        compiled("lists/wrong.txt")


def test_a_json_list_pairs_paths_with_inputs_by_its_names(project):
    Path("same").mkdir()
    for n in range(4):
        np.savez(f"same/{n}.npz", b=np.load(f"calib/00{n}.npy"), a=np.load(f"calib/00{n + 4}.npy"))
    rows = [[f"calib\\00{n}.npy", str(project / f"calib/00{n + 4}.npy")] for n in range(4)]
    assert compiled(json_list(rows), "pair.onnx") == compiled("same", "pair.onnx")
    for wrong, message in (
        (["calib/000.npy"], r"list.json:23: calib paths\[0\]: has 1 item"),
        (["calib/000.npy", "no.npy"], r'list.json:25: calib paths\[0\]\[1\]: "no.npy" does not exist'),
        (["tokens/000.npy", "calib/000.npy"], r'list.json:24: .* "tokens/000.npy" is \[6, 8\], not'),
    ):
        with pytest.raises(ConfigError, match=message):
            compiled(json_list([wrong]), "pair.onnx")
    with pytest.raises(ConfigError, match=r'list.json:3: info.input names: lacks "image"'):
        compiled(json_list(rows))
    Path("c.json").write_text('{"calibDataPaths": ["list.json"], "modelPaths": ["pair.onnx"]}')
    assert (
        yaml.safe_load(write_starter(None, None, StarterOptions(qb_config=Path("c.json"))).file.read_text())["model"]
        == "pair.onnx"
    )
    assert compiled("list_samples", "pair.onnx") == compiled("same", "pair.onnx")


def test_random_samples_come_with_a_warning_and_none_are_an_error(project):
    with collected_warnings() as notices:
        compiled(None, use_random_calib=True, uint8_input_config={"apply": True})
    assert any("are random" in each for each in notices) and not any("not fused" in each for each in notices)
    with pytest.raises(ConfigError, match="no calibration data"):
        compiled(None)


def test_make_calib_writes_a_folder_and_a_list_and_leaves_nothing_stale(project):
    def scaled(path):
        return np.asarray(Image.open(path), np.float32) / 255

    Path("photos/labels.txt").write_text("not a photo")
    for count in (5, 3):
        listing = qb.calibration.make_calib_man(scaled, "photos", save_dir="out", save_name="set", max_size=count)
        assert len(Path(listing).read_text().split()) == len(list(Path("out/set").iterdir())) == count
    assert compiled("out/set.txt") == compiled("out/set")
    Path("recipe.yaml").write_text(RECIPE)
    qb.calibration.make_calib(args_pre="recipe.yaml", data_dir="photos", save_dir="out", save_name="cut", max_size=9)
    expected = (scaled("photos/0.JPEG")[4:12, :, ::-1].transpose(2, 0, 1) - 0.5) / 0.25
    np.testing.assert_allclose(np.load("out/cut/00000.npy"), expected, atol=1e-6)
    Path("recipe.yaml").write_text(RECIPE.replace("size: 16", "sise: 16"))
    with pytest.raises(ConfigError, match=r"recipe.yaml:6: .*sise: unknown key"):
        qb.make_calib("recipe.yaml", "photos")


def launched(path, config=None):
    model = runtime.Model(path, config)
    model.launch(runtime.Accelerator(0))
    return model


def test_outputs_follow_the_inputs_layout(project):
    compiled("photos", "det.onnx", uint8_input_config=qb.Uint8InputConfig(apply=True))
    model, hwc = launched("tmp.mxq"), np.asarray(Image.open("photos/0.JPEG"))
    (own,) = npumake.load("tmp.mxq").run({"image": (chw := hwc.transpose(2, 0, 1))[None]}).values()
    assert (model.get_model_input_shape(), model.get_model_output_shape()) == ([(16, 16, 3)], [(8, 8, 4)])
    last = own.transpose(0, 2, 3, 1)
    for given, expected in (
        (hwc, last[0]),
        ([hwc[None]], last),
        (chw, own[0]),
        (np.stack([chw, chw]), np.concatenate([own, own])),
        (hwc.astype(np.float32), last[0]),
    ):
        np.testing.assert_array_equal(model.infer(given)[0], expected, strict=True)
    for given, message in (
        (hwc / 255, "uint8 pixels, not divided"),
        (hwc[1:], r"give \[16, 16, 3\]"),
        ([hwc] * 2, "got 2"),
    ):
        with pytest.raises(NpumakeError, match=message):
            model.infer(given)
    model.dispose()
    with pytest.raises(NpumakeError, match="not launched"):
        model.infer(hwc)


def test_inputs_that_are_no_images(project):
    compiled("tokens", "vit.onnx")
    x = np.load("tokens/000.npy")
    assert sqnr(onnxruntime_of("vit.onnx")({"x": x[None]})["y"], launched("tmp.mxq").infer(x)[0]) > 25


@pytest.mark.parametrize(
    "choose",
    [
        lambda config: config.set_single_core_mode(
            None, [runtime.CoreId(runtime.Cluster.Cluster1, runtime.Core.Core3)]
        ),
        lambda config: config.set_multi_core_mode([runtime.Cluster.Cluster0]),
        lambda config: config.set_global4_core_mode([runtime.Cluster.Cluster1]),
        lambda config: config.set_global8_core_mode(),
    ],
)
def test_core_modes_must_be_the_targets(project, choose):
    choose(config := runtime.ModelConfig())
    compiled("calib", target_device="aries-rb", inference_scheme="all")
    assert launched("tmp.mxq", config).infer(np.load("calib/000.npy"))[0].shape == (1, 10)
    compiled("calib", target_device="regulus-rb")
    with pytest.raises(ConfigError, match=r"regulus-rb.* has 1"):
        runtime.Model("tmp.mxq", config)


def test_a_config_becomes_a_manifest_with_the_same_settings(project):
    Path("c.yaml").write_text(
        "calibDataPaths: [photos]\nsavePaths: [x.mxq]\nuint8Input: {apply: true}\n"
        "calibration: {mode: 0}\ntargetDevice: regulus-rb"
    )
    with collected_warnings() as notices:
        file, missing, _ = write_starter("sub/", "det.onnx", StarterOptions(qb_config=Path("c.yaml")))
    manifest = yaml.safe_load(file.read_text())
    assert (manifest["targets"], manifest["calibration"], missing) == (["regulus-rb"], {"data": "../photos"}, [])
    assert ["c.yaml:2: savePaths: is left out" in each for each in notices] == [True]
    npumake.compile(
        "det.onnx",
        calib_data_path="photos",
        target_device="regulus-rb",
        output="own.mxq",
        compile_config=manifest["compile"],
    )
    assert Path("own.mxq").read_bytes() == compiled("photos", "det.onnx", compile_config="c.yaml")
