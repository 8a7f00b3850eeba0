"""Each family's heads are recognized, decoded, scored, recorded in the package and drawn."""

import json

import heads
import numpy as np
import onnx
import pytest
from PIL import Image

from commands import npumake
from nets import Net, small_cnn
from npumake import ConfigError, NpumakeError, api
from npumake.config.data import Data, DecoderSetting, Evaluation
from npumake.config.preprocessing import LetterboxStep, NormalizeStep
from npumake.config.settings import Settings
from npumake.errors import NpumakeWarning
from npumake.evaluate.compare import score_outputs
from npumake.evaluate.detection.decoder import HeadDecoder, decoder_for, find_decoder

KINDS = ("detect", "seg", "pose", "obb")
FORMS = [
    *(("yolov8", True, heads.yolov8, {"kind": kind}) for kind in KINDS),
    *(("yolov8", True, heads.yolov8_raw, {"kind": kind}) for kind in KINDS),
    *(("yolov8", True, heads.yolov8_raw, {"kind": kind, "joined": True}) for kind in KINDS),
    ("yolo11", True, heads.yolov8_raw, {"kind": "seg", "channels_last": True}),
    ("yolov8", True, heads.yolov8, {"fractions": True}),
    ("yolov5", True, heads.yolov5, {}),
    ("yolov5", False, heads.yolov5, {"raw": True}),
    ("yolox", True, heads.yolox, {}),
    ("yolox", False, heads.yolox, {"form": "maps"}),
    ("yolox", False, heads.yolox, {"form": "decoded"}),
    ("detr", True, heads.detr, {}),
    ("detr", True, heads.detr, {"empty_class": False}),
]
BOXES, SCORES, CLASSES = (np.array([heads.OBJECTS[n][column] for n in heads.KEPT]) for column in (1, 2, 3))
CENTRES = (BOXES[:, :2] + BOXES[:, 2:]) / 2


def imported(tmp_path, model):
    onnx.save(model, tmp_path / "net.onnx")
    return api.import_model(tmp_path / "net.onnx", {}, None, 1)


@pytest.mark.parametrize(("family", "is_recognized", "form", "options"), FORMS)
def test_every_form_gives_its_objects(tmp_path, family, is_recognized, form, options):
    graph = imported(tmp_path, heads.model(form, **options))
    named, recognized = find_decoder(graph, DecoderSetting(family)), find_decoder(graph, None)
    assert (recognized and recognized.head) == (named.head if is_recognized else None)
    assert (named.head.kind, named.head.classes) == (options.get("kind", "detect"), heads.CLASSES)

    decode = HeadDecoder.from_data(json.loads(json.dumps(named.to_data())))
    found = decode(form(True, **options))
    np.testing.assert_allclose(found.boxes, BOXES, atol=1e-3)
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-3)
    np.testing.assert_array_equal(found.classes, CLASSES)
    if options.get("kind") == "pose":
        np.testing.assert_allclose(
            found.keypoints, np.pad(CENTRES, [(0, 0), (0, 1)])[:, None] + heads.POINTS, atol=1e-3
        )
    assert len(decode(form(False, **options))) == 0


def test_thresholds_are_the_users(tmp_path):
    graph = imported(tmp_path, heads.model(heads.yolov8))
    counts = [
        len(find_decoder(graph, DecoderSetting(**each))(heads.yolov8(True)))
        for each in ({"min_score": 0.7}, {"max_overlap": 0.99})
    ]
    assert counts == [1, 3]


@pytest.mark.parametrize(
    ("model", "setting", "said"),
    [
        (heads.model(heads.yolov8), {"name": "yolov5"}, "(?s)are not those of yolov5.*name yolov8"),
        (heads.model(heads.yolov8), {"name": "yolov8-seg"}, "(?s)not those of yolov8-seg.*name yolov8-detect"),
        (heads.model(heads.yolov8), {"anchors": [[1, 2]]}, "has no use for them"),
        (heads.model(heads.yolov5, raw=True), {"name": "yolov5", "anchors": [[1, 2]]}, "has 3 strides"),
        (heads.model(heads.yolov8, kind="pose"), {"keypoints": 5}, "do not hold 5"),
        (heads.model(heads.detr), {"max_overlap": 0.5}, "suppresses no boxes"),
        (heads.model(heads.yolox, form="decoded"), {"min_score": 0.1}, "(?s)do not tell their family.*yolox"),
        (small_cnn(), {"name": "YOLOX"}, r'(?s)"logits" \[1, 10\] are not those of yolox.*postprocess'),
    ],
    ids=range(8),
)
def test_a_decoder_that_does_not_fit_is_refused(tmp_path, model, setting, said):
    with pytest.raises(ConfigError, match=said):
        find_decoder(imported(tmp_path, model), DecoderSetting.parse(**setting))


def test_feature_maps_are_no_head(tmp_path):
    net = Net()
    first = net.conv(net.input("image", [1, 3, 64, 64]), 3, 96, strides=[8, 8])
    assert find_decoder(imported(tmp_path, net.model(first, net.conv(first, 96, 96, strides=[2, 2]))), None) is None


def label_lines(kind, shift=0):
    """The kept objects, in fractions of a photo that the input shows in its rows 8 to 56."""
    for (x1, y1, x2, y2), centre, label in zip(BOXES, CENTRES, CLASSES, strict=True):
        y2 = 20 if (kind, label) == ("seg", 2) else y2  # Its prototype ends there.
        corners = np.add([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], (shift, -8))
        box = np.array([centre - (0, 8), (x2 - x1, y2 - y1)])
        points = np.column_stack([(box[0] + heads.POINTS[:, :2] + 9 * shift) / (96, 48), [2, 0]])
        values = corners / (96, 48) if kind in ("seg", "obb") else [*(box / (96, 48)).ravel(), *points.ravel()]
        yield " ".join(map(str, [label, *np.ravel(values)])) + "\n"


@pytest.mark.parametrize(("kind", "score"), [("seg", "mask"), ("pose", "keypoint"), ("obb", "oriented")])
def test_each_kind_of_object_is_scored_by_its_own_shape(tmp_path, kind, score):
    graph, settings = (
        imported(tmp_path, heads.model(heads.yolov8, kind=kind)),
        Settings(preprocessing=[LetterboxStep(64, 96), NormalizeStep()]),
    )
    Image.new("RGB", (192, 96)).save(tmp_path / "a.png")

    def scores(lines, metric="auto"):
        (tmp_path / "a.txt").write_text("".join(lines))
        return score_outputs(
            graph, settings, Evaluation(Data((tmp_path / "a.png",)), metric=metric), [heads.yolov8(True, kind)]
        )

    assert scores(label_lines(kind)) == {f"{score} mAP50": pytest.approx(100), f"{score} mAP50-95": pytest.approx(100)}
    # A shift by 7 pixels leaves overlaps of 33/47 and 41/55, which each pass 5 of the 10 levels.
    assert scores(label_lines(kind, 7))[f"{score} mAP50-95"] == pytest.approx(0 if kind == "pose" else 50)
    assert scores(label_lines(kind), "map")["mAP50"] > 99
    with pytest.raises(NpumakeError, match=r"(?s)a\.png: has a label without.*choose the metric map"):
        scores(["0 0.5 0.5 0.2 0.2"])


def test_cocos_own_file_gives_the_librarys_own_score(tmp_path):
    """Masks as polygons and as a crowd's run lengths, at twice the photo's size."""
    from faster_coco_eval import COCO, COCOeval_faster
    from faster_coco_eval.core import mask as run_lengths

    graph = imported(tmp_path, heads.model(heads.yolov8, kind="seg"))
    Image.new("RGB", (96, 64)).save(tmp_path / "a.png")
    shapes = [
        (3, [[4, 12, 40, 12, 44, 20, 4, 22]], 0),
        (1, [[30, 20, 80, 24, 80, 56, 40, 50]], 0),
        (1, {"size": [64, 96], "counts": [6000, 144]}, 1),
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 64, "width": 96}],
        "categories": [{"id": each} for each in (1, 2, 3)],
        "annotations": [
            {
                "id": n,
                "image_id": 1,
                "category_id": c,
                "bbox": [0, 0, 9, 9],
                "area": 81,
                "segmentation": s,
                "iscrowd": crowd,
            }
            for n, (c, s, crowd) in enumerate(shapes, 1)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(document))
    evaluation = Evaluation(Data((tmp_path / "a.png",)), metric="mask_map", labels=tmp_path / "coco.json")
    ours = score_outputs(graph, Settings(preprocessing=[NormalizeStep()]), evaluation, [heads.yolov8(True, "seg")])

    masks = np.zeros((2, 64, 96), np.uint8)
    masks[0, 12:20, 4:44] = masks[1, 24:56, 32:80] = 1
    found = [
        {
            "image_id": 1,
            "category_id": int(label) + 1,
            "score": score,
            "segmentation": run_lengths.encode(np.asfortranarray(mask)),
        }
        for mask, score, label in zip(masks, SCORES, CLASSES, strict=True)
    ]
    theirs = COCOeval_faster(truth := COCO(document), truth.loadRes(found), "segm")
    theirs.run()
    assert 30 < ours["mask mAP50-95"] == pytest.approx(100 * theirs.stats[0]) and ours["mask mAP50-95"] < 90


def test_a_model_with_cocos_91_ids_is_scored_on_80_classes(tmp_path):
    def form(found):
        logits = np.full((1, 1, 92), -5.0)
        logits[0, 0, 13 if found else 91] = 5  # A stop sign, which is 11 among the 80.
        return {"logits": logits, "pred_boxes": np.full((1, 1, 4), 0.5)}

    graph, settings = imported(tmp_path, heads.model(form)), Settings(preprocessing=[NormalizeStep()])
    Image.new("RGB", (96, 64)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("11 0.5 0.5 0.5 0.5")
    assert (
        score_outputs(graph, settings, Evaluation(Data((tmp_path / "a.png",)), metric="map"), [form(True)])["mAP50"]
        > 99
    )


@pytest.mark.slow
def test_a_dataset_file_is_scored_with_no_code_and_run_draws_the_masks(tmp_path):
    model = heads.model(heads.yolov8, kind="seg")
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog', 2: 'yak'}"})
    onnx.save(model, tmp_path / "net.onnx")
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (192, 96), (250 - number,) * 3).save(tmp_path / f"images/{split}/{number}.png")
            (tmp_path / f"labels/{split}/{number}.txt").write_text("".join(label_lines("seg")))
    (tmp_path / "data.yaml").write_text("path: /content/datasets/pets\ntrain: images/train\nval: images/val\nnc: 3\n")
    (tmp_path / "net.yaml").write_text(
        "model: net.onnx\ntargets: [regulus-rb]\ncalibration: {data: data.yaml}\nevaluation: {data: data.yaml}\n"
        "compile: {preprocessing: [{op: letterbox, height: 64, width: 96}, {op: normalize, divide: 255}]}\n"
        "gates: {min_accuracy: 90, max_accuracy_drop: 1}\n"
    )
    printed = " ".join(npumake("build", cwd=tmp_path).split())
    assert "mask mAP50-95 100.0 (100.0)" in printed and "passed over" not in printed
    assert "gate min_accuracy: 3 sample(s) are too few to judge it" in printed

    printed = npumake("run", "build/net/regulus-rb/model.mxq", "images/val/0.png", cwd=tmp_path)
    assert "class yak  (8, 8) to (88, 40)" in printed and "class cat  (64, 32) to (160, 96)" in printed
    drawn = np.asarray(Image.open(tmp_path / "outputs/0.boxes.jpg")).min(2)
    assert drawn[18, 80] < 200 < 235 < drawn[33, 40]  # Both are in the yak's box, and the first in its mask.


def test_raw_keypoints_without_visibility_are_counted_by_the_setting_or_the_decoded_head(tmp_path):
    """Six raw channels are two points with visibility, or three without."""

    def both_forms(found):
        (table,) = heads.yolov8(found).values()
        return heads.yolov8_raw(found, "pose") | {"table": np.hstack([table, np.tile(table[:, :2], (1, 3, 1))])}

    graph = imported(tmp_path, heads.model(both_forms))
    raw = graph.outputs[:-1]
    counts = [find_decoder(graph, each, raw).head.keypoints for each in (None, DecoderSetting(keypoints=3))]
    assert counts == [2, 3]
    proto = graph.proto
    proto.graph.value_info.extend(proto.graph.output[:-1])
    del proto.graph.output[:-1]
    whole = type(graph)(proto, graph.weights)
    assert decoder_for(whole, None, [each.name for each in raw]).head.keypoints == 3


def test_a_label_that_the_model_has_no_class_for_is_warned_of(tmp_path):
    graph, settings = imported(tmp_path, heads.model(heads.yolov8)), Settings(preprocessing=[NormalizeStep()])
    Image.new("RGB", (96, 64)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("7 0.5 0.5 0.2 0.2\n")
    with pytest.warns(NpumakeWarning, match="no object with the labels 7"):
        score_outputs(graph, settings, Evaluation(Data((tmp_path / "a.png",)), metric="map"), [heads.yolov8(True)])
