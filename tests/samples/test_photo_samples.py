"""Photos of any kind become upright RGB, and the preprocessing steps do what they say."""

import numpy as np
import pytest
from PIL import Image
from sample_reading import imported, one_conv, tensors_of

from nets import Net
from npumake import ConfigError, NpumakeError
from npumake.config.preprocessing import steps_from_data
from npumake.data.find import find_files
from npumake.data.geometry import frame_of
from npumake.data.photos import preprocess

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[:, :, 0]
AS_RGB = np.dstack([GREY] * 3)
AS_THEY_ARE = [{"op": "normalize"}]
STEPS = [
    {"op": "resize", "height": 6, "width": 8},
    {"op": "color", "order": "bgr"},
    {"op": "normalize", "divide": 255, "mean": [0.1, 0.2, 0.3], "std": 0.5},
]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return imported(one_conv(), tmp_path_factory.mktemp("model"))


def pixels_of(graph, file):
    return tensors_of(graph, file, preprocessing=AS_THEY_ARE)[0]["image"][0].transpose(1, 2, 0)


def palette():
    photo = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    photo.putpalette(RGB.tobytes())
    photo.info["transparency"] = bytes([255, 128])
    return photo


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "photo", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), AS_RGB),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), AS_RGB),
        ("rgba.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("palette.png", palette(), RGB),
        ("cmyk.tiff", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), AS_RGB),
        ("deep.TIF", Image.fromarray(GREY.astype(np.uint16) * 257), AS_RGB),
        ("bits.bmp", Image.fromarray(GREY > 127), (AS_RGB > 127) * 255),
    ],
)
def test_every_mode_is_converted(graph, tmp_path, name, photo, expected):
    photo.save(tmp_path / name)
    np.testing.assert_array_equal(pixels_of(graph, tmp_path), expected)


def test_a_cmyk_jpeg_is_not_inverted(graph, tmp_path):
    Image.new("RGB", (8, 6), (200, 30, 90)).convert("CMYK").save(tmp_path / "print.JPEG", quality=100)
    np.testing.assert_allclose(pixels_of(graph, tmp_path).mean((0, 1)), (200, 30, 90), atol=2)


@pytest.mark.parametrize(("orientation", "stored"), [(3, RGB[::-1, ::-1]), (6, np.rot90(RGB)), (8, np.rot90(RGB, -1))])
def test_a_photo_is_turned_upright(graph, tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(pixels_of(graph, tmp_path), RGB)


def test_strays_are_passed_over(tmp_path):
    for name in ("b.JPEG", "a/c.png", ".DS_Store", "labels.txt", "._b.JPEG", "Thumbs.db", "__MACOSX/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/circle").symlink_to(tmp_path)
    assert find_files([tmp_path]) == [tmp_path / "a/c.png", tmp_path / "b.JPEG"]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.webp"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_photo_is_named(graph, tmp_path, name, kept):
    Image.fromarray(RGB).resize((80, 60)).save(file := tmp_path / name)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(NpumakeError, match=f"{name}: cannot be read as a photo"):
        tensors_of(graph, tmp_path, preprocessing=STEPS)


@pytest.mark.parametrize(
    ("steps", "size", "expected"), [(AS_THEY_ARE, (6, 8), (255, 0, 0)), (STEPS, (20, 9), (-0.2, -0.4, 1.4))]
)
def test_a_red_photo_and_its_pixels_give_one_tensor(graph, tmp_path, steps, size, expected):
    red = np.full((*size, 3), (255, 0, 0), np.uint8)
    Image.fromarray(red).save(tmp_path / "a.png")
    np.save(tmp_path / "hwc.npy", red)
    np.savez(tmp_path / "nchw.npz", image=red.transpose(2, 0, 1)[None])
    photo, *arrays = (each["image"] for each in tensors_of(graph, tmp_path, preprocessing=steps))
    np.testing.assert_allclose(photo[0, :, 3, 3], expected, rtol=1e-6)
    np.testing.assert_array_equal(arrays, [photo, photo])


def test_a_model_of_one_channel_gets_luma(tmp_path):
    Image.new("RGB", (8, 6), (255, 0, 0)).save(tmp_path / "red.png")
    np.testing.assert_array_equal(pixels_of(imported(one_conv((1, 1, 6, 8)), tmp_path), tmp_path), 76)


def test_a_photo_of_another_size_asks_for_a_step(graph, tmp_path):
    Image.new("RGB", (6, 8)).save(tmp_path / "tall.png")
    with pytest.raises(NpumakeError, match=r"(?s)tall\.png: has the shape \[8, 6, 3\].*op: resize"):
        tensors_of(graph, tmp_path, preprocessing=AS_THEY_ARE)


@pytest.mark.parametrize(("name", "steps"), [("a.png", []), ("a.png", STEPS[:2]), ("a.npy", STEPS[:2])])
def test_a_photo_that_meets_no_normalize_step_is_refused(graph, tmp_path, name, steps):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", RGB)
    with pytest.raises(ConfigError, match=rf"(?s){name}: .*no normalize step.*- \{{op: normalize, divide: 255\}}"):
        tensors_of(graph, tmp_path / name, preprocessing=steps)


def test_an_input_of_bytes_needs_no_normalize_step(tmp_path):
    net = Net()
    graph = imported(net.model(net.conv(net.Cast(net.input("image", [1, 3, 6, 8], np.uint8), to=1), 3, 4)), tmp_path)
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.testing.assert_array_equal(tensors_of(graph, tmp_path)[0]["image"][0], RGB.transpose(2, 0, 1))


@pytest.mark.parametrize(
    "steps",
    [
        [{"op": "resize", "height": 50, "width": 300}],
        [{"op": "resize", "size": 60}, {"op": "crop", "height": 50, "width": 70}],
        [{"op": "letterbox", "height": 128, "width": 128, "pad_value": 0}],
        [{"op": "letterbox", "height": 64, "width": 200, "pad_value": 0, "align": "top_left"}],
    ],
)
def test_a_box_maps_back_to_where_it_was_drawn(steps):
    photo, steps = Image.new("RGB", (200, 120)), steps_from_data(steps)
    photo.paste((255, 255, 255), (60, 30, 110, 90))
    ys, xs = np.nonzero(preprocess(photo, steps, grey=False)[:, :, 0] > 127)
    box = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]])
    np.testing.assert_allclose(frame_of((120, 200), steps).to_photo(box), [[60, 30, 110, 90]], atol=1.5)
