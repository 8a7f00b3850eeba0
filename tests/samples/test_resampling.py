"""Detectors' photos are resized as OpenCV and Darknet resize them."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import zoom

from npumake import api
from npumake.config.preprocessing import LetterboxStep, steps_from_data
from npumake.data.photos import preprocess
from npumake.data.resampling import resized

PIXELS = np.random.default_rng(0).integers(0, 256, (96, 130, 3), np.uint8)
SIZES = [(48, 65), (31, 47), (96, 130), (200, 333), (20, 400), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[:, :, :1], PIXELS[:1, :1], PIXELS / np.float32(255)])
def test_opencv_is_matched(pixels, size):
    cv2 = pytest.importorskip("cv2")
    expected, actual = cv2.resize(pixels, size[::-1]).reshape(*size, -1), resized(pixels, size, "opencv")
    assert actual.dtype == pixels.dtype
    # OpenCV's own builds for different processors round bytes differently.
    np.testing.assert_allclose(actual, expected, atol=1 if pixels.dtype == np.uint8 else 1e-4)
    assert np.abs(actual - expected.astype(float)).mean() < 0.01


@pytest.mark.parametrize("size", SIZES[:-1])
def test_darknet_aligns_the_corner_pixels(size):
    expected = zoom(PIXELS.astype(float), (size[0] / 96, size[1] / 130, 1), order=1, mode="nearest")
    np.testing.assert_allclose(resized(PIXELS, size, "darknet"), expected, atol=0.51)


def test_darknets_letterbox_rounds_down():
    assert [LetterboxStep(416, 416, interpolation=name).move((427, 640)).scaled for name in ("opencv", "darknet")] == [
        (278, 416),
        (277, 416),
    ]


def test_a_letterbox_uses_opencv_unless_a_version_1_package_holds_it():
    stored = {"op": "letterbox", "height": 48, "width": 65}
    new = api.read_options(None, {"preprocessing": [stored]}, None).preprocessing
    photo = Image.fromarray(PIXELS)
    np.testing.assert_array_equal(preprocess(photo, new, False), resized(PIXELS, (48, 65), "opencv"))
    np.testing.assert_array_equal(
        preprocess(photo, steps_from_data([stored]), False), photo.resize((65, 48), Image.Resampling.BILINEAR)
    )
    for preset in ("yolo_640", "yolo_1280"):
        assert api.read_options(preset, None, None).preprocessing[0].interpolation == "opencv"
