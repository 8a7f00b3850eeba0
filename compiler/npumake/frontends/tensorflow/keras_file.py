"""`.h5` and `.keras` files, each loaded by the Keras that wrote it. No code in them is ever run."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py  # type: ignore
import keras
import tensorflow as tf

from npumake.errors import NpumakeError
from npumake.frontends.framework_errors import reported
from npumake.frontends.source.source import Source
from npumake.frontends.tensorflow.frozen import Frozen, as_tensors, freeze_function
from npumake.numerics import Array

_EXPORT = 'export a SavedModel, which needs no code:  model.export("folder")'
_HOLD_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper")
_OWN_MODULES = ("keras", "tf_keras", "builtins")
_TRAINING_ONLY = ("compile_config",)


def is_keras_file(path: Path) -> bool:
    return path.suffix.lower() in (".keras", ".h5", ".hdf5") or h5py.is_hdf5(path) or zipfile.is_zipfile(path)


def load_keras_file(source: Source) -> Frozen:
    with reported(f"{source}: is not a Keras model, or is truncated", "save or copy it again"):
        suffix, version, config = _describe(source)
    if lines := [f"{source}: {each}" for each in dict.fromkeys(_code_in(config))]:
        raise NpumakeError("\n".join(lines) + f"\n  npumake runs no code from a model's file: {_EXPORT}")
    library = keras if version.startswith("3.") else import_module("tf_keras")
    if library.backend.backend() != "tensorflow":
        raise NpumakeError(f"{source}: this process's Keras does not run on TensorFlow\n  set KERAS_BACKEND=tensorflow")
    remedy = f"if it has layers of its own, {_EXPORT}"
    if library is keras and suffix == ".h5":
        remedy = f"Keras 3 cannot read all that it writes as .h5: save it as .keras, or {remedy}"
    with reported(f"{source}: Keras cannot load it", remedy), TemporaryDirectory() as folder:
        link = Path(folder, f"model{suffix}")  # Keras goes by the suffix, in lower case.
        link.symlink_to(source.path.resolve())
        model = library.models.load_model(str(link), compile=False)
    if not getattr(model, "inputs", None):
        raise NpumakeError(f"{source}: declares no inputs\n  give the model an Input layer, and save it again")
    return _freeze(model)


def _describe(source: Source) -> tuple[str, str, Any]:
    """The format's suffix, the version of Keras, and the model's configuration."""
    if zipfile.is_zipfile(source.path) and not h5py.is_hdf5(source.path):
        with zipfile.ZipFile(source.path) as archive:
            metadata, config = (json.loads(archive.read(name)) for name in ("metadata.json", "config.json"))
        return ".keras", metadata["keras_version"], config
    with h5py.File(source.path, "r") as file:
        if "model_config" not in file.attrs:
            raise NpumakeError(f"{source}: holds weights, but no network\n  save it with model.save, not save_weights")
        return ".h5", tf.compat.as_str(file.attrs.get("keras_version", "2")), json.loads(file.attrs["model_config"])


def _code_in(config: Any) -> Iterator[str]:
    """Find the code in a Keras config. Keras 2 would run a Lambda's bytecode and import any module named."""
    if isinstance(config, dict):
        kind, inner, module = config.get("class_name"), config.get("config"), config.get("module")
        what = f'layer "{inner["name"]}"' if isinstance(inner, dict) and "name" in inner else "it"
        if kind in _HOLD_CODE or "function_type" in config:
            yield f"{what} holds Python code ({kind or 'Lambda'})"
            return
        if module and str(module).partition(".")[0] not in _OWN_MODULES:
            yield f'{what} needs {kind} from the Python module "{module}"'
        config = [value for key, value in config.items() if key not in _TRAINING_ONLY]
    for each in config if isinstance(config, list) else ():
        yield from _code_in(each)


def _freeze(model: Any) -> Frozen:
    """Freeze a Keras model. Inputs and outputs take their layers' names, or the keys of a dictionary of outputs."""
    names = [tensor._keras_history[0].name for tensor in model.inputs]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]
    layers = getattr(model, "output_names", None) or [model.layers[-1].name] * len(model.outputs)
    structure = model.inputs if isinstance(model, keras.Sequential) else model.input

    def call(*tensors: Any) -> dict[str, Any]:
        by_input = dict(zip(map(id, model.inputs), tensors, strict=True))
        nested = (
            tensors[0]
            if isinstance(model, keras.Sequential)
            else tf.nest.map_structure(lambda t: by_input[id(t)], structure)
        )
        results = model(nested, training=False)
        if isinstance(results, dict) and all(map(tf.is_tensor, results.values())):
            return results
        unique = [
            f"{name}_{layers[:at].count(name)}" if name in layers[:at] else name for at, name in enumerate(layers)
        ]
        return dict(zip(unique, tf.nest.flatten(results), strict=True))

    def run(feeds: Mapping[str, Array]) -> Mapping[str, Array]:
        tensors = as_tensors(feeds)
        return {name: tensor.numpy() for name, tensor in call(*(tensors[name] for name in names)).items()}

    order: list[str] = []

    def flat(*tensors: Any) -> list[Any]:
        results = call(*tensors)
        order[:] = results
        return [*results.values()]

    function = tf.function(flat, autograph=False).get_concrete_function(*specs)
    inputs = {name: tensor.name for name, tensor in zip(names, function.inputs, strict=False)}
    outputs = {name: tensor.name for name, tensor in zip(order, function.outputs, strict=True)}
    return freeze_function(function, inputs, outputs, run)
