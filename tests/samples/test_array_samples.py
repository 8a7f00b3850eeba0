"""Arrays in any usual layout give the same tensors, and those that do not fit are named."""

import numpy as np
import onnx
import pytest
from sample_reading import imported, one_conv, tensors_of

import npumake
from commands import npumake as command
from nets import Net, small_cnn, write_samples
from npumake import ConfigError, NpumakeError

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 123456\n"
LAYOUTS = {
    "chw": lambda x: x,
    "nchw": lambda x: x[None],
    "hwc": lambda x: x.transpose(1, 2, 0),
    "nhwc": lambda x: x.transpose(1, 2, 0)[None],
    "float64": lambda x: x.astype(np.float64),
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
}


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return imported(one_conv(), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def two_inputs(tmp_path_factory):
    net = Net()
    left, right = (net.conv(net.input(name, [1, 2, 4, 4]), 2, 4) for name in ("left", "right"))
    return imported(net.model(net.Add(left, right)), tmp_path_factory.mktemp("model"))


def test_every_layout_gives_the_same_package(tmp_path):
    onnx.save(small_cnn(), tmp_path / "model.onnx")
    samples, sources = values(4, 3, 16, 16), []
    for name, layout in LAYOUTS.items():
        sources.append(tmp_path / name)
        sources[-1].mkdir()
        for number, sample in enumerate(samples):
            np.save(tmp_path / name / f"{number}.npy", layout(sample))
    np.save(tmp_path / "stack.npy", samples.transpose(0, 2, 3, 1))
    np.savez_compressed(tmp_path / "stack.npz", image=samples[:, None])
    packages, output = set(), tmp_path / "model.mxq"
    for source in (*sources, tmp_path / "stack.npy", tmp_path / "stack.npz"):
        npumake.compile(tmp_path / "model.onnx", calib_data_path=source, target_device="regulus-rb", output=output)
        packages.add(output.read_bytes())
    assert len(packages) == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_channels_last_model_takes_every_layout(tmp_path, layout):
    sample = values(3, 6, 8)
    np.save(tmp_path / "x.npy", LAYOUTS[layout](sample))
    (found,) = tensors_of(imported(one_conv((1, 6, 8, 3), channels_last=True), tmp_path), tmp_path / "x.npy")
    np.testing.assert_array_equal(found["image"], sample.transpose(1, 2, 0)[None], strict=True)


def test_a_cube_asks_for_its_layout(tmp_path):
    cube, sample = imported(one_conv((1, 3, 3, 3)), tmp_path), values(3, 3, 3)
    np.save(tmp_path / "x.npy", sample)
    with pytest.raises(ConfigError, match=r"(?s)x\.npy.*could be HWC or CHW.*sample_layout"):
        tensors_of(cube, tmp_path)
    for layout, expected in (("chw", sample), ("hwc", sample.transpose(2, 0, 1))):
        np.testing.assert_array_equal(tensors_of(cube, tmp_path, sample_layout=layout)[0]["image"][0], expected)


@pytest.mark.parametrize("shape", [(144,), (3, 48), (3, 8, 6), (8, 6, 3), (6, 3, 8), (1, 18, 8), (0, 3, 6, 8)])
def test_nothing_is_merely_reshaped(graph, tmp_path, shape):
    np.save(tmp_path / "x.npy", values(*shape))
    with pytest.raises(NpumakeError, match=r'x\.npy: has the shape .* "image" is \[1, 3, 6, 8\]'):
        tensors_of(graph, tmp_path)


def test_inputs_are_bound_by_name(two_inputs, tmp_path):
    left, right = values(2, 5, 2, 4, 4)
    np.savez(tmp_path / "x.npz", right=right, left=left)
    found = tensors_of(two_inputs, tmp_path)
    np.testing.assert_array_equal([each["left"][0] for each in found], left)
    np.testing.assert_array_equal([each["right"][0] for each in found], right)


def test_every_file_that_does_not_bind_is_named(two_inputs, tmp_path):
    one, five = values(1, 2, 4, 4), values(5, 2, 4, 4)
    np.savez(tmp_path / "missing.npz", left=one, rihgt=one)
    np.savez(tmp_path / "unequal.npz", left=five, right=one)
    np.savez(tmp_path / "unnamed.npz", one, one)
    np.save(tmp_path / "single.npy", one)
    with pytest.raises(NpumakeError) as raised:
        tensors_of(two_inputs, tmp_path)
    for said in (
        'missing.npz: has no array for the input "right"; it holds left, rihgt',
        'unequal.npz: holds unequal counts of samples: 5 for "left", 1 for "right"',
        'unnamed.npz: has no array for the input "left", "right"',
        "single.npy: gives one input, but the model has 2",
    ):
        assert said in str(raised.value)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e300, "infinite as float32")])
def test_a_value_that_is_not_finite_names_its_row(graph, tmp_path, value, cause):
    stack = np.zeros((4, 3, 6, 8))
    stack[2, 1, 1, 1] = value
    np.save(tmp_path / "x.npy", stack)
    with pytest.raises(NpumakeError, match=rf"x\.npy\[2\]: holds .*{cause}"):
        tensors_of(graph, tmp_path)


def test_unreadable_arrays_are_named(graph, tmp_path):
    np.save(tmp_path / "cut.npy", values(3, 6, 8))
    np.savez(tmp_path / "cut.npz", image=values(3, 6, 8))
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:300])
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "empty.npy").touch()
    (tmp_path / "pointer.npy").write_text(LFS_POINTER)
    with pytest.raises(NpumakeError) as raised:
        tensors_of(graph, tmp_path)
    assert all(
        f"{name}: is truncated" in str(raised.value) for name in ("cut.npy", "cut.npz", "pickled.npy", "empty.npy")
    )
    assert "pointer.npy: is a Git LFS pointer" in str(raised.value)


def test_a_list_keeps_its_order_and_names_what_is_missing(graph, tmp_path):
    folder = write_samples(tmp_path / "my data", 3, (1, 3, 6, 8))
    listed = f'\ufeff# samples\r\nmy data\\002.npy \r\n\r\n"{folder}/000.npy"\r\n'
    (tmp_path / "list.TXT").write_bytes(listed.encode())
    found = [each["image"] for each in tensors_of(graph, tmp_path / "list.TXT")]
    np.testing.assert_array_equal(found, [np.load(folder / name) for name in ("002.npy", "000.npy")])
    (folder / "000.npy").unlink()
    with pytest.raises(NpumakeError, match=r"list\.TXT: no photo.* line 4"):
        tensors_of(graph, tmp_path / "list.TXT")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [("nan", "007.npy: holds NaN"), ("empty", "calib: holds no samples"), ("lfs", "model.onnx: is a Git LFS pointer")],
)
def test_the_command_names_the_file_and_the_cause(tmp_path, fault, said):
    onnx.save(small_cnn(), tmp_path / "model.onnx")
    write_samples(tmp_path / "calib", 0 if fault == "empty" else 8)
    if fault == "nan":
        np.save(tmp_path / "calib/007.npy", np.full((1, 3, 16, 16), np.nan))
    if fault == "lfs":
        (tmp_path / "model.onnx").write_text(LFS_POINTER)
    arguments = "compile --model model.onnx --calib-data-path calib --target-device aries-rb --output out.mxq"
    assert said in command(*arguments.split(), cwd=tmp_path, status=1)
    assert not (tmp_path / "out.mxq").exists()
