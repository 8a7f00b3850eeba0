"""The real models and data that benchmarks and slow tests use. NPUMAKE_SHARED names their folder."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from npumake.config.data import Data, Evaluation, Function

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("NPUMAKE_SHARED") or ROOT.parent / "shared")
CACHE = ROOT / ".cache"
CALIBRATION_SENTENCES = 100

_CROP = {"op": "crop", "height": 224, "width": 224}
_WORDPIECE = [{"op": "tokenize", "tokenizer": "hf://Xenova/all-MiniLM-L6-v2/tokenizer.json"}]  # BERT's vocabulary
_BGR = {"op": "color", "order": "bgr"}
_IMAGENET = [_CROP, {"op": "normalize", "divide": 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}]
_YOLOX = [{"op": "letterbox", "height": 416, "width": 416, "align": "top_left"}, _BGR, {"op": "normalize"}]


@dataclass(frozen=True)
class Reference:
    name: str
    data: str
    preprocessing: list[dict[str, Any]]
    input_shapes: dict[str, list[int]] = field(default_factory=dict)
    scored: int | None = None
    """How many evaluation samples are used, if not all."""

    @property
    def file(self) -> Path:
        """A model that is not shipped as ONNX is exported on first use, which needs torch."""
        shipped, exported = SHARED / "models/onnx" / f"{self.name}.onnx", CACHE / "models" / f"{self.name}.onnx"
        if shipped.exists():
            return shipped
        with FileLock(exported.with_suffix(".lock")):
            if not exported.exists():
                command = [sys.executable, SHARED / "tools/export_models.py", exported.parent, self.name]
                subprocess.run(command, check=True, capture_output=True)
        return exported

    def samples(self, part: str) -> Path:
        """`part` is calib or eval."""
        return SHARED / "data" / self.data / ("dev.tsv" if self.data == "sst2" else part)

    @property
    def calibration(self) -> Data:
        return Data((self.samples("calib"),), CALIBRATION_SENTENCES if self.data == "sst2" else None)

    @property
    def evaluation(self) -> Evaluation:
        folder = SHARED / "data" / self.data
        first = CALIBRATION_SENTENCES if self.data == "sst2" else 0
        plain = Evaluation(Data((self.samples("eval"),), self.scored and first + self.scored), part=slice(first, None))
        if self.name == "yolox_nano_416":
            postprocess = Function(ROOT / "examples/yolox_postprocess.py", "detections")
            return replace(plain, metric="map50", labels=folder / "eval_labels", postprocess=postprocess)
        if self.data == "imagenet":
            return replace(plain, metric="top1", labels=folder / "eval.csv")
        return replace(plain, metric="top1") if self.data == "sst2" else plain


def _stretched(
    height: int, width: int, *steps: dict[str, Any], interpolation: str = "bilinear"
) -> list[dict[str, Any]]:
    return [{"op": "resize", "height": height, "width": width, "interpolation": interpolation}, *steps]


MODELS = {
    each.name: each
    for each in (
        Reference("resnet18", "imagenet", _IMAGENET),
        Reference("resnet50", "imagenet", _IMAGENET),
        Reference(
            "vit_base", "imagenet", [_CROP, {"op": "normalize", "divide": 255, "mean": 0.5, "std": 0.5}], scored=150
        ),
        Reference("distilbert_sst2", "sst2", _WORDPIECE, scored=400),
        Reference("yolox_nano_416", "coco", _YOLOX),
        Reference("yolox_nano_416_nms", "coco", _YOLOX),
        Reference(
            "fastestdet_352",
            "coco",
            _stretched(352, 352, _BGR, {"op": "normalize", "divide": 255}, interpolation="opencv"),
            scored=32,
        ),
        Reference("ultraface_rfb_320", "coco", _stretched(240, 320, {"op": "normalize", "mean": 127, "std": 128})),
        Reference("mnist", "coco", _stretched(28, 28, {"op": "normalize", "divide": 255})),
        Reference(
            "ppocr_cls",
            "coco",
            _stretched(48, 192, _BGR, {"op": "normalize", "divide": 127.5, "mean": 1}),
            {"x": [1, 3, 48, 192]},
        ),
    )
}
