"""The manifest that `npumake init` writes."""

import json
import os
from pathlib import Path

from npumake.config.document import SUFFIXES
from npumake.errors import ConfigError
from npumake.files import write_bytes
from npumake.hub import PREFIX, HubFile

_TEXT = """\
# The model's name is this file's stem. Paths are relative to this file.
model: {model}
targets: [aries-rb]  # also regulus-rb and regulus-ra
calibration: {{data: {data}}}  # photos, .npy or .npz files; the last tenth is kept for evaluation

# Sizes that the model leaves open:
# inputs: {{NAME: {{shape: [1, 3, 224, 224]}}}}

# How a photo becomes the model's input:
# compile:
#   preprocessing:
#     - {{op: resize, size: 256}}
#     - {{op: crop, height: 224, width: 224}}
#     - {{op: normalize, divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}

# Accuracy beside the float model, and limits that fail the build:
# evaluation: {{data: eval, labels: eval.csv, metric: top1}}
# gates: {{max_accuracy_drop: 0.5, min_sqnr_db: 20, min_npu_share: 0.95}}
"""


def write_starter(given: str | None, model: str | None, data: Path | None) -> tuple[Path, list[str]]:
    """Gives the manifest's path, and what it names that is not there yet."""
    if given and _is_model(given):
        if model:
            raise ConfigError(f"{given}: is a model, and so is --model {model}\n  give one of them")
        given, model = None, given
    path = Path(given or ".")
    in_folder = path.is_dir() or str(given).endswith("/")
    folder = path if in_folder else path.parent
    beside = sorted(folder.glob("*.onnx"))
    model = model or str(beside[0] if len(beside) == 1 else folder / "model.onnx")
    name = Path(HubFile.parse(model).repository).name if model.startswith(PREFIX) else Path(model).stem
    if in_folder:
        path = folder / f"{name}.yaml"
    elif path.suffix.lower() not in SUFFIXES[:2]:
        path = path.with_name(f"{path.name}.yaml")
    if path.exists():
        raise ConfigError(
            f"{path}: exists already, and was left as it is\n  give another name:  npumake init NAME.yaml"
        )

    data, on_hub = data or folder / "calib", model.startswith(PREFIX)
    written = {"model": model if on_hub else _seen_from(folder, Path(model)), "data": _seen_from(folder, data)}
    write_bytes(
        path, _TEXT.format(**{key: json.dumps(text, ensure_ascii=False) for key, text in written.items()}).encode()
    )
    missing = [] if on_hub or Path(model).exists() else [f"the model at {model}"]
    return path, missing + ([] if data.exists() else [f"calibration samples in {data}"])


def _is_model(given: str) -> bool:
    suffix = Path(given).suffix.lower()
    return given.startswith(PREFIX) or suffix == ".onnx" or (suffix not in SUFFIXES and Path(given).is_file())


def _seen_from(folder: Path, path: Path) -> str:
    """Links are followed first, since `..` leads out of the folder that a link points to."""
    return os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
