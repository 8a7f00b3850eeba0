"""The real models and data that benchmarks and slow tests use. NPUMAKE_SHARED names their folder."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from npumake.config.data import Data, Evaluation, Function

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("NPUMAKE_SHARED") or ROOT.parent / "shared")
CACHE = ROOT / ".cache"
CASES = ("log_of_softmax", "log_spectrogram_in_the_model", "unit_length_of_unequal_vectors")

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
    """How many evaluation samples are used, from the first on, if not all."""
    calibrated: int | None = None
    """The same for calibration."""
    classifies: bool = True
    from_timm: bool = False

    @property
    def file(self) -> Path:
        """A model that is not shipped as ONNX is exported on first use, which needs torch."""
        if self._shipped.exists():
            return self._shipped
        with FileLock(self._exported.with_suffix(".lock")):
            if not self._exported.exists():
                command = [sys.executable, SHARED / "tools/export_models.py", self._exported.parent, self.name]
                subprocess.run(command, check=True, capture_output=True)
        return self._exported

    @property
    def lacking(self) -> str | None:
        """Why `file` cannot be made here, if it cannot."""
        if self.from_timm and not self._exported.exists() and not find_spec("timm"):
            return f"exporting {self.name} needs  pip install --no-deps timm"
        return None

    @property
    def _shipped(self) -> Path:
        return SHARED / ("cases" if self.data == "cases" else "models/onnx") / f"{self.name}.onnx"

    @property
    def _exported(self) -> Path:
        return CACHE / "models" / f"{self.name}.onnx"

    def samples(self, part: str) -> Path:
        """`part` is calib or eval."""
        if self.data == "cases":
            return self._shipped.with_suffix(f".{part}.npz")
        if self.data == "sst2":
            first = self.calibrated if part == "eval" else 0
            return _sentences(first, first + (self.scored if part == "eval" else self.calibrated))
        return SHARED / "data" / self.data / part

    def _first(self, part: str, count: int | None) -> Data:
        """Named one by one, since a `limit` would choose across the data."""
        source = self.samples(part)
        return Data(tuple(sorted(source.iterdir())[:count]) if count and source.is_dir() else (source,))

    @property
    def calibration(self) -> Data:
        return self._first("calib", self.calibrated)

    @property
    def evaluation(self) -> Evaluation:
        folder = SHARED / "data" / self.data
        plain = Evaluation(self._first("eval", self.scored))
        if self.name == "yolox_nano_416":
            postprocess = Function(ROOT / "examples/yolox_postprocess.py", "detections")
            return replace(plain, metric="map50", labels=folder / "eval_labels", postprocess=postprocess)
        if self.data == "imagenet" and self.classifies:
            return replace(plain, metric="top1", labels=folder / "eval.csv")
        return replace(plain, metric="top1") if self.data == "sst2" else plain


def _sentences(start: int, stop: int) -> Path:
    """A table of these rows of SST-2."""
    file = CACHE / "data" / f"sst2_{start}_{stop}.tsv"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            header, *rows = (SHARED / "data/sst2/dev.tsv").read_text(encoding="utf-8").splitlines(keepends=True)
            partial = file.with_suffix(".partial")
            partial.write_text("".join([header, *rows[start:stop]]), encoding="utf-8")
            partial.replace(file)
    return file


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
        Reference("distilbert_sst2", "sst2", _WORDPIECE, scored=400, calibrated=100),
        Reference("efficientnet_b0", "imagenet", _IMAGENET, scored=200, from_timm=True),
        Reference("mobilenetv3_small", "imagenet", _IMAGENET, scored=200, from_timm=True),
        Reference("dinov2_small", "imagenet", _IMAGENET, scored=50, classifies=False),
        *(Reference(name, "cases", []) for name in CASES),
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
