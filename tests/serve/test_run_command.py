"""`npumake run`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from commands import npumake
from harness import Built
from nets import Net, small_cnn
from npumake import ConfigError, NpumakeWarning, load
from npumake.cli.run import run
from npumake.config.preprocessing import TokenizeStep
from npumake.errors import collected_warnings
from npumake.package.mxq import save_mxq
from served import identical

NORMALIZE = {"op": "normalize", "mean": 128, "std": 64}


def photo(file, height=16, width=16, seed=0):
    file.parent.mkdir(exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(file)
    return pixels


def test_a_classifier_takes_photos_through_its_preprocessing(tmp_path):
    steps = [{"op": "crop", "height": 16, "width": 16}, {"op": "color", "order": "bgr"}, NORMALIZE]
    built = Built(small_cnn(), tmp_path, count=4, preprocessing=steps)
    photos = [photo(tmp_path / folder / "cat.png", 20, 24, seed) for seed, folder in enumerate("ab")]
    (tmp_path / "names.txt").write_text("\ufeff" + "".join(f"[b]kind {n}\r\n" for n in range(10)))
    printed = npumake("run", built.file, "a/cat.png", "b", "--names", "names.txt", "--top", 2, cwd=tmp_path)
    tops = []
    for pixels, stem in zip(photos, ("cat", "cat-2"), strict=True):
        expected = built.run({"image": (pixels[2:18, 4:20, ::-1].transpose(2, 0, 1)[None] - 128.0) / 64})
        assert identical(np.load(tmp_path / f"outputs/{stem}.outputs.npz"), expected)
        tops += np.argsort(-expected["logits"][0])[:2].tolist()
    assert [int(number) for number in re.findall(r"class \[b\]kind (\d)", printed)] == tops


def test_a_grey_input_with_its_channel_last(tmp_path):
    net = Net()
    x = net.conv(net.Transpose(net.input("x", [1, 6, 6, 1]), perm=[0, 3, 1, 2]), 1, 4)
    built = Built(net.model(net.Relu(x, out="file")), tmp_path, count=4, preprocessing=[NORMALIZE])
    grey = np.arange(36, dtype=np.uint8).reshape(6, 6) * 7
    Image.fromarray(grey).save(tmp_path / "p.png")
    with pytest.warns(NpumakeWarning, match="neither class scores nor boxes"):
        run(built.file, [tmp_path / "p.png"], tmp_path)
    assert identical(np.load(tmp_path / "p.outputs.npz"), built.run({"x": (grey[None, :, :, None] - 128.0) / 64}))


def test_boxes_are_drawn_in_the_photos_own_pixels(tmp_path, capsys):
    net, rows = Net(), [[2, 5, 10, 11, 0.9, 3], [1, 5, 4, 8, 0.1, 1]]
    nothing = net.Sign(net.Relu(net.Neg(net.Abs(net.ReduceSum(net.conv(net.input("x", [1, 3, 16, 16]), 3, 4))))))
    steps = [{"op": "letterbox", "height": 16, "width": 16}, NORMALIZE]
    built = Built(net.model(net.Add(nothing, np.array(rows), out="found")), tmp_path, count=4, preprocessing=steps)
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (320, 160), "white").save(tmp_path / "photos/p.png")
    for _ in range(2):  # The first run's results are no samples for the second.
        run(built.file, [tmp_path / "photos"], tmp_path / "photos")
        assert re.findall("class.*", capsys.readouterr().out) == ["class 3  (40, 20) to (200, 140)"]
    drawn = np.asarray(Image.open(tmp_path / "photos/p.boxes.jpg").convert("L")) < 200
    ys, xs = np.nonzero(drawn)
    assert (xs.min(), ys.min(), xs.max(), ys.max()) == (40, 20, 200, 140) and not drawn[80, 120]

    (tmp_path / "head.py").write_text("def boxes(outputs):\n    return outputs['found'].reshape(-1, 6)[1:]")
    run(built.file, [tmp_path / "photos"], tmp_path, postprocess=f"{tmp_path}/head.py:boxes")
    assert "no box scores 0.25 or more" in capsys.readouterr().out


def test_arrays_for_several_inputs(packages, tmp_path):
    built = packages["several"]
    np.savez(tmp_path / "s.npz", **built.unseen[0])
    run(built.file, [tmp_path / "s.npz"], tmp_path)
    assert identical(np.load(tmp_path / "s.outputs.npz"), built.run(built.unseen[0]))
    with pytest.raises(ConfigError, match="no tokenize step"):
        run(built.file, [tmp_path / "s.npz"], tmp_path, tokenizer="tokenizer.json")
    with pytest.raises(ConfigError, match="into a folder"):
        run(built.file, [tmp_path / "s.npz"], tmp_path / "s.npz")


def test_sentences_need_the_tokenizer_that_the_package_names(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"[PAD]": 0, "good": 1, "film": 2}, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "words.json"))
    net = Net()
    embedded = net.Flatten(net.Gather(net.weights(3, 2), net.input("ids", [1, 4], np.int64)))
    model = net.model(net.MatMul(embedded, net.weights(8, 2), out="y"))
    built = Built(model, tmp_path, draw=lambda random, tensor: random.integers(0, 3, tensor.shape), count=4)
    save_mxq(replace(built.package, preprocessing=[TokenizeStep(name="words.json")]), built.file)
    (tmp_path / "s.txt").write_text("good\nfilm good\n")
    with pytest.raises(ConfigError, match=r"words\.json\n.*--tokenizer"):
        run(built.file, [tmp_path / "s.txt"], tmp_path)
    run(built.file, [tmp_path / "s.txt"], tmp_path, tokenizer=str(tmp_path / "words.json"))
    assert identical(np.load(tmp_path / "s.1.outputs.npz"), built.run({"ids": [[2, 1, 0, 0]]}))


def test_a_photo_never_skips_the_cpu_head(tmp_path):
    net = Net()
    model = net.model(net.conv(net.Abs(net.input("image", [1, 3, 16, 16]), out="plain"), 3, 4))
    built = Built(model, tmp_path, count=2, cpu_offload=False, body={"inputs": ["plain"]}, preprocessing=[NORMALIZE])
    photo(tmp_path / "a.png")
    with pytest.raises(ConfigError, match=r"a\.png: must go through the model's CPU head"):
        run(built.file, [tmp_path / "a.png"], output=tmp_path / "outputs")


def test_photos_are_refused_where_the_package_cannot_prepare_them(tmp_path):
    photo(tmp_path / "cat.png")
    with pytest.raises(ConfigError, match="no normalize step"):
        run(Built(small_cnn(), tmp_path / "arrays", count=4).file, [tmp_path / "cat.png"], tmp_path)


def test_a_version_1_package_still_takes_photos_without_a_normalize_step(tmp_path):
    file, pixels = Path(__file__).parents[1] / "formats/v1/model.mxq", photo(tmp_path / "p.png", 8, 8)
    with collected_warnings():
        run(file, [tmp_path / "p.png"], tmp_path)
    expected = load(file).run({"x": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
    assert identical(np.load(tmp_path / "p.outputs.npz"), expected)
