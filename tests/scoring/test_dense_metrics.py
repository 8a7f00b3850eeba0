"""The metrics of classes, maps and embeddings beside their libraries, with labels and against the float model."""

import numpy as np
import onnx
import pytest
from PIL import Image
from scipy.spatial.distance import cosine
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import jaccard_score, top_k_accuracy_score

from nets import Net, small_cnn, write_samples
from npumake import NpumakeError, api
from npumake.config.data import Data, Evaluation
from npumake.config.gates import failed_gates, too_few_samples
from npumake.config.preprocessing import ColorStep, CropStep, LetterboxStep, NormalizeStep
from npumake.config.settings import Settings
from npumake.data.label_files import label_pictures
from npumake.errors import NpumakeWarning, collected_warnings
from npumake.evaluate.compare import score_outputs
from npumake.evaluate.scoring.intervals import interval
from npumake.graph.session import Session
from npumake.runtime.model import LoadedModel

RANDOM = np.random.default_rng(0)


def dense(channels, size=(16, 24), then=lambda net, x: x):
    net = Net()
    return net.model(net.Identity(then(net, net.conv(net.input("image", [1, 3, *size]), 3, channels)), out="y"))


class Folder:
    def __init__(self, path):
        self.path = path
        for name in ("photos", "labels"):
            (path / name).mkdir()

    def save(self, folder, pictures):
        for number, each in enumerate(pictures):
            (each if isinstance(each, Image.Image) else Image.fromarray(np.uint8(each))).save(
                self.path / folder / f"{number}.png"
            )

    def scores(self, model, outputs, metric, steps=(), labels="labels"):
        onnx.save(model, self.path / "net.onnx")
        graph, settings = (
            api.import_model(self.path / "net.onnx", {}, None, 1),
            Settings(preprocessing=[*steps] or [NormalizeStep()]),
        )
        evaluation = Evaluation(Data((self.path / "photos",)), metric=metric, labels=self.path / labels)
        return score_outputs(graph, settings, evaluation, [{graph.outputs[0].name: each[None]} for each in outputs])

    def evaluated(self, model, metric=None, labels=None):
        onnx.save(model, self.path / "net.onnx")
        data, settings = Data((self.path / "photos",)), Settings()
        with collected_warnings() as self.warnings:
            self.mblt = api.parse(self.path / "net.onnx", "regulus-rb", None, {}, settings, 1)
            self.package = api.build_package(
                self.mblt, api.calibrate(self.mblt.graph, settings, data, False, 1), settings
            )
            return api.evaluate(self.mblt, self.package, settings, Evaluation(data, metric=metric, labels=labels), 1)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_top5(folder):
    write_samples(folder.path / "photos", 40)
    scores, labels = RANDOM.normal(size=(40, 10)), RANDOM.integers(0, 10, 40)
    (folder.path / "labels.csv").write_text("".join(f"{n:03}.npy,{each}\n" for n, each in enumerate(labels)))
    expected = {f"top{k}": 100 * top_k_accuracy_score(labels, scores, k=k, labels=range(10)) for k in (1, 5)}
    assert folder.scores(small_cnn(), scores, "top5", labels="labels.csv") == pytest.approx(expected)


@pytest.mark.parametrize("form", ["scores", "channels last", "classes"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_miou_of_masks_however_they_are_saved(folder, form, mode):
    scores, masks = RANDOM.normal(size=(3, 5, 16, 24)), RANDOM.choice([0, 1, 2, 3, 255], (3, 16, 24))
    masks[:, :8] = scores.argmax(1)[:, :8] % 4
    pictures = [Image.fromarray(each.astype(np.uint16 if mode == "I;16" else np.uint8)).convert(mode) for each in masks]
    for each in pictures if mode == "P" else ():
        each.putpalette(RANDOM.integers(0, 255, 768).tolist())
    folder.save("photos", np.zeros((3, 16, 24, 3)))
    folder.save("labels", pictures)
    then, outputs = {
        "scores": (lambda net, x: x, scores),
        "channels last": (lambda net, x: net.Transpose(x, perm=[0, 2, 3, 1]), np.moveaxis(scores, 1, -1)),
        "classes": (lambda net, x: net.ArgMax(x, axis=1, keepdims=0), scores.argmax(1)),
    }[form]
    expected = jaccard_score(masks[masks < 255], scores.argmax(1)[masks < 255], average="macro")
    assert folder.scores(dense(5, then=then), outputs, "auto")["mIoU"] == pytest.approx(100 * expected)


@pytest.mark.parametrize(("step", "rows"), [(LetterboxStep(16, 24), slice(2, 8)), (CropStep(16, 24), slice(0, 8))])
def test_a_mask_is_met_where_the_preprocessing_put_its_photo(folder, step, rows):
    """The upper half of the photo is the foreground, in a black and white mask."""
    mask, logits = np.zeros((24, 48)), np.full((1, 1, 16, 24), -1.0)
    mask[:12], logits[:, :, rows] = 255, 1
    folder.save("photos", [np.zeros((24, 48, 3))])
    folder.save("labels", [mask])
    assert folder.scores(dense(1), logits, "miou", [step, NormalizeStep()])["mIoU"] == 100


@pytest.mark.parametrize(
    ("mask", "said"),
    [
        (np.full((16, 24), 7), "has the class 7, but the model has 0 to 4"),
        (np.tile([1, 0, 0], (16, 24, 1)), "holds colours, not classes"),
        (np.zeros((24, 16)), r"is \[24, 16\], but its photo is \[16, 24\]"),
        (None, r"labels: has no 0\.png"),
    ],
)
def test_a_wrong_mask_is_named(folder, mask, said):
    folder.save("photos", np.zeros((1, 16, 24, 3)))
    folder.save("labels", [] if mask is None else [mask])
    with pytest.raises(NpumakeError, match=said):
        folder.scores(dense(5), np.zeros((1, 5, 16, 24)), "miou")


def test_psnr_and_ssim_of_enlarged_pictures(folder):
    """The model takes and gives BGR from -1 to 1."""
    wanted = RANDOM.integers(0, 256, (2, 32, 48, 3))
    given = wanted + RANDOM.normal(0, 20, wanted.shape)
    folder.save("photos", wanted[:, ::2, ::2])
    folder.save("labels", wanted)
    model, steps = (
        dense(12, then=lambda net, x: net.DepthToSpace(x, blocksize=2)),
        [ColorStep("bgr"), NormalizeStep(127.5, 1)],
    )
    pairs = [*zip(wanted.astype(float), given.clip(0, 255), strict=True)]
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}
    expected = {
        "PSNR": np.mean([peak_signal_noise_ratio(*each, data_range=255) for each in pairs]),
        "SSIM": 100 * np.mean([structural_similarity(*each, data_range=255, **window) for each in pairs]),
    }
    outputs = np.moveaxis(given[..., ::-1] / 127.5 - 1, -1, 1)
    assert folder.scores(model, outputs, "ssim", steps) == pytest.approx(expected)
    assert folder.scores(model, outputs, "auto", steps) == pytest.approx({"PSNR": expected["PSNR"]})


def embedder():
    net = Net()
    x = net.Flatten(net.conv(net.input("image", [1, 3, 16, 24]), 3, 2))
    return net.model(net.LpNormalization(x, out="y"))


@pytest.mark.parametrize(
    ("model", "name", "least"),
    [(dense(5), "pixel agreement", 95), (dense(3), "PSNR to float", 35), (embedder(), "cosine", 99.9)],
    ids=["classes", "picture", "embedding"],
)
def test_without_labels_the_task_is_scored_against_the_float_model(folder, model, name, least):
    write_samples(folder.path / "photos", 6, (1, 3, 16, 24))
    result = folder.evaluated(model)
    assert (result.metric, result.against_float.name) == (None, name)
    score = result.against_float.score
    assert least < score.quantized < 100 and score.quantized_interval[0] < score.quantized < score.quantized_interval[1]
    runs = Session(folder.mblt.graph).run, LoadedModel(folder.package).run
    pairs = [[run({"image": np.load(file)})["y"] for run in runs] for file in (folder.path / "photos").iterdir()]
    if name == "cosine":
        assert score.quantized == pytest.approx(100 * np.mean([1 - cosine(a[0], b[0]) for a, b in pairs]))
        assert folder.evaluated(model, "cosine").metric.score == score
    if name == "pixel agreement":
        assert score.quantized == pytest.approx(100 * np.mean([a.argmax(1) == b.argmax(1) for a, b in pairs]))


def test_agreement_is_no_accuracy(folder):
    write_samples(folder.path / "photos", 6)
    figures = folder.evaluated(small_cnn(), "top1").to_data()
    assert "no labels were found" in folder.warnings[-1] and figures["against_float"]["name"] == "top1 agreement"
    assert failed_gates({"max_accuracy_drop": 50}, figures) == {}
    assert "unknown without labels" in failed_gates({"min_accuracy": 1}, figures)["min_accuracy"]


@pytest.mark.parametrize("count", [10, 40, 400])
def test_an_interval_holds_the_true_drop_95_times_in_100(count):
    """Quantization spoils 3% of the answers and mends 1%, so the true drop is 2 points."""
    drops = 100 * RANDOM.choice([1, -1, 0], (1000, count), p=[0.03, 0.01, 0.96])
    intervals = np.array([interval(each.mean(), each, count) for each in drops])
    assert np.mean((intervals[:, 0] <= 2) & (intervals[:, 1] >= 2)) > 0.94
    assert np.ptp(intervals, axis=1).mean() < 250 / np.sqrt(count)


@pytest.mark.parametrize(
    ("limit", "samples", "is_doubtful"), [(0.5, 50, True), (3, 50, False), (-2, 50, False), (3, 1, True)]
)
def test_a_gate_says_when_its_samples_are_too_few(limit, samples, is_doubtful):
    metric = {"name": "top1", "drop": 0.2, "drop_interval": [-1.8, 2.2] if samples > 1 else None}
    assert len([*too_few_samples({"max_accuracy_drop": limit}, {"metric": metric, "samples": samples})]) == is_doubtful


def test_labels_are_found_from_a_path_that_steps_up(folder):
    """A manifest in a folder of its own names ../photos and ../labels. The photos must not serve as their labels."""
    (folder.path / "configs").mkdir()
    for name in ("photos", "labels"):
        folder.save(name, [np.zeros((4, 4))])
    above = folder.path / "configs" / ".."
    (found,) = label_pictures(above / "labels", [above / "photos/0.png"])
    assert found.samefile(folder.path / "labels/0.png")


def test_masks_of_three_classes_are_not_taken_for_pictures(folder):
    masks = RANDOM.integers(0, 3, (2, 16, 24))
    folder.save("photos", RANDOM.integers(0, 256, (2, 16, 24, 3)))
    folder.save("labels", masks)
    assert folder.scores(dense(3), np.moveaxis(np.eye(3)[masks], -1, 1), "auto")["mIoU"] == 100


def test_masks_under_other_names_are_missed_as_masks(folder):
    folder.save("photos", np.zeros((1, 16, 24, 3)))
    Image.new("L", (24, 16)).save(folder.path / "labels/0_mask.png")
    with pytest.raises(NpumakeError, match=r"labels: has no 0\.png"):
        folder.scores(dense(5), np.zeros((1, 5, 16, 24)), "auto")


def test_a_picture_that_is_turned_or_too_small_is_not_silently_resized(folder):
    model = dense(12, then=lambda net, x: net.DepthToSpace(x, blocksize=2))
    folder.save("photos", np.zeros((1, 16, 24, 3)))
    with pytest.warns(NpumakeWarning, match="far smaller than the output"):
        folder.scores(model, np.zeros((1, 3, 32, 48)), "psnr", labels="photos")
    folder.save("labels", np.zeros((1, 48, 32, 3)))
    with pytest.raises(NpumakeError, match=r"is \[48, 32\], but its photo is \[16, 24\]"):
        folder.scores(model, np.zeros((1, 3, 32, 48)), "psnr")
