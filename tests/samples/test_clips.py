"""Audio files as samples: their formats, rates, channels and windows."""

import numpy as np
import pytest

from harness import sqnr
from npumake.config.preprocessing import AudioStep
from npumake.data.clips import Listener
from npumake.errors import NpumakeError
from speakers import RATE, sound

pytestmark = pytest.mark.slow
soundfile = pytest.importorskip("soundfile")

AS_IT_IS = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": RATE, "do_normalize": False}


def heard(file, extractor=AS_IT_IS):
    return [*Listener(AudioStep(extractor=extractor, samples=RATE, repeats=True)).excerpts(file)]


@pytest.mark.parametrize(
    ("name", "rate", "gains", "subtype"),
    [
        ("a.wav", 8000, [1], "PCM_16"),
        ("a.WAV", 22050, [1], "FLOAT"),
        ("a.wav", 48000, [0, 1.2, 1.2, 1.2, 1.2, 1.2], "PCM_24"),
        ("a.flac", 44100, [0.8, 1.2], "PCM_16"),
    ],
)
def test_any_rate_and_count_of_channels_gives_the_same_sound(tmp_path, name, rate, gains, subtype):
    soundfile.write(tmp_path / name, sound(2, 1, rate)[:, None] * gains, rate, subtype)
    ((features, share),) = heard(tmp_path / name)
    assert share == 1 and sqnr(sound(2, 1)[100:-100], features[0, 100:-100]) > 45


def test_a_short_clip_is_repeated_to_fill_its_window(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(0, 0.25), RATE, "FLOAT")
    ((features, share),) = heard(tmp_path / "a.wav")
    assert share == 0.25
    np.testing.assert_array_equal(features[0], np.tile(sound(0, 0.25), 4))


def test_a_long_clip_is_cut_at_a_pause_and_loses_nothing(tmp_path):
    whole = np.random.default_rng(0).uniform(-0.5, 0.5, RATE * 3 // 2).astype(np.float32)
    whole[(pause := slice(11800, 13500))] = 0
    soundfile.write(tmp_path / "a.wav", whole, RATE, "FLOAT")
    parts = [features[0, : round(share * RATE)] for features, share in heard(tmp_path / "a.wav")]
    assert len(parts) == 2 and pause.start + 700 < len(parts[0]) < pause.stop - 700
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda file: None, "does not exist"),
        (lambda file: file.write_text("no sound"), "cannot be read as audio"),
        (lambda file: soundfile.write(file, np.zeros(0), RATE), "holds no sound"),
        (lambda file: soundfile.write(file, np.full(9, np.nan), RATE, "FLOAT"), "not finite"),
    ],
)
def test_a_bad_clip_is_named(tmp_path, write, said):
    write(tmp_path / "bad.wav")
    with pytest.raises(NpumakeError, match=rf"bad\.wav: .*{said}"):
        heard(tmp_path / "bad.wav")


def test_a_package_may_name_only_a_feature_extractor(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(0), RATE)
    with pytest.raises(NpumakeError, match='no feature extractor "BertConfig"'):
        heard(tmp_path / "a.wav", AS_IT_IS | {"feature_extractor_type": "BertConfig"})
