"""The formats that npumake imports, and which of them a file or folder is. Loads no framework."""

import zipfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from npumake.errors import ConfigError, listing, suggestion

SAVED_MODEL = "saved_model.pb"
TRANSFORMERS_CONFIG = "config.json"


@dataclass(frozen=True)
class Backend:
    name: str
    suffixes: tuple[str, ...]
    front_end: str
    """The module in `npumake.frontends` that has `convert(source) -> Converted`."""
    extra: str | None = None
    imports: tuple[str, ...] = ()
    """What the extra makes importable, and the front end cannot do without."""
    distributions: tuple[str, ...] = ()
    """The versions of those that are installed go in the import's key."""
    options: tuple[str, ...] = ()
    """The keys of `model:` that it has a use for."""

    @property
    def install_command(self) -> str:
        return f"pip install 'npumake[{self.extra}]'"

    def require(self) -> None:
        if missing := [name for name in self.imports if not find_spec(name)]:
            raise ConfigError(
                f"the {self.name} backend needs {listing(missing)}\n  install it:  {self.install_command}"
            )


_TENSORFLOW = ("tensorflow", "tensorflow-cpu", "tf2onnx")

BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("onnx", (".onnx",), "onnx_model"),
        Backend(
            "torch",
            (".pt2",),
            "pytorch",
            extra="torch",
            imports=("torch",),
            distributions=("pillow", "safetensors", "timm", "tokenizers", "torch", "torchvision", "transformers"),
            options=("weights", "trust_remote_code"),
        ),
        Backend(
            "torchscript",
            (".pt", ".pth", ".ts", ".torchscript", ".jit"),
            "pytorch.torchscript",
            extra="torch",
            imports=("torch",),
            distributions=("torch",),
        ),
        Backend(
            "tf",
            (".keras", ".h5", ".hdf5", ".pb"),
            "tensorflow",
            extra="tf",
            imports=("tensorflow", "tf_keras", "tf2onnx"),
            distributions=(*_TENSORFLOW, "keras", "tf-keras"),
            options=("outputs", "signature"),
        ),
        Backend(
            "tflite",
            (".tflite", ".lite"),
            "tflite",
            extra="tflite",
            imports=("ai_edge_litert", "tensorflow", "tf2onnx"),
            distributions=(*_TENSORFLOW, "ai-edge-litert"),
        ),
        Backend(
            "darknet",
            (".cfg",),
            "darknet",
            options=("weights", "decode", "nms"),
        ),
    )
}
NEEDS_A_FACTORY = (
    "name the function that builds the network:  model: {factory: net.py:build, weights: FILE}\n"
    "  or on the command line:  --model net.py:build --weights FILE"
)
_PARTS = {
    ".weights": "name the .cfg beside it",
    **dict.fromkeys(
        (".safetensors", ".ckpt", ".bin"), f"name the Transformers folder that holds it, or {NEEDS_A_FACTORY}"
    ),
    ".py": "name the function in it that builds the network, as in  net.py:build",
}


def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise ConfigError(f'unknown backend "{name}"\n  {suggestion(name, BACKENDS)}')
    return BACKENDS[name]


def backend_of(path: Path) -> Backend:
    """Tell a model's backend from its path. A file with a suffix that no backend claims is taken for ONNX."""
    if path.is_dir():
        return _of_folder(path)
    suffix = path.suffix.lower()
    if suffix in _PARTS:
        raise ConfigError(f"{path}: is not a whole model\n  {_PARTS[suffix]}")
    found = next((each for each in BACKENDS.values() if suffix in each.suffixes), BACKENDS["onnx"])
    return BACKENDS["torch"] if found.name == "torchscript" and torch_archive(path) == "exported" else found


def torch_archive(path: Path) -> str | None:
    """Tell which of PyTorch's zip files this is: "exported", "script" or "checkpoint". They share suffixes."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return None
    marks = {"archive_format": "exported", "constants.pkl": "script", "data.pkl": "checkpoint"}
    return next((kind for mark, kind in marks.items() if mark in names), None)


def _of_folder(folder: Path) -> Backend:
    if (folder / SAVED_MODEL).exists():
        return BACKENDS["tf"]
    if (folder / TRANSFORMERS_CONFIG).exists():
        return BACKENDS["torch"]
    raise ConfigError(
        f"{folder}: is a folder with neither a {SAVED_MODEL} nor a Transformers {TRANSFORMERS_CONFIG}\n"
        "  name the model's file in it"
    )
