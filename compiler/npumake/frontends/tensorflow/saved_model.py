"""SavedModel folders, from TensorFlow 1 and 2."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tf_keras  # noqa: F401  It registers what restores the optimizers that Keras 2 saved with its models.
from tensorflow.core.protobuf import saved_model_pb2

from npumake.errors import ConfigError, NpumakeError, listing, suggestion, warn
from npumake.files import read_bytes
from npumake.frontends.framework_errors import reported
from npumake.frontends.source.backends import SAVED_MODEL
from npumake.frontends.source.source import Source
from npumake.frontends.tensorflow.frozen import Frozen, as_tensors, freeze_function
from npumake.numerics import Array

DEFAULT_SIGNATURE = "serving_default"


def load_saved_model(source: Source) -> Frozen:
    _check_files(source)
    remedy = f"check that variables/ is from the same export as {SAVED_MODEL}, and that it has no operators of its own"
    with reported(f"{source}: TensorFlow cannot load it", remedy):
        loaded = _load(source)
    function = loaded.signatures[_signature(source, loaded.signatures)]
    # A signature takes and gives flat dictionaries, whose tensors are in the order of their keys.
    names = function._arg_keywords
    inputs = {name: tensor.name for name, tensor in zip(names, function.inputs, strict=False)}
    outputs = {name: t.name for name, t in zip(sorted(function.structured_outputs), function.outputs, strict=False)}

    def run(feeds: Mapping[str, Array], _keep_variables: Any = loaded) -> Mapping[str, Array]:
        return {name: tensor.numpy() for name, tensor in function(**as_tensors(feeds)).items()}

    return freeze_function(function, inputs, outputs, run)


def _check_files(source: Source) -> None:
    """Name a missing or damaged file of a SavedModel, which TensorFlow's own errors do not."""
    remedy = "copy the whole folder again"
    with reported(f"{source}: its {SAVED_MODEL} is damaged or truncated", remedy):
        graphs = saved_model_pb2.SavedModel.FromString(read_bytes(source.path / SAVED_MODEL)).meta_graphs
    if not graphs:
        raise NpumakeError(f"{source}: its {SAVED_MODEL} is truncated, or is no SavedModel's\n  {remedy}")
    if not any(graph.HasField("saver_def") for graph in graphs):
        return
    prefix = source.path / "variables" / "variables"
    with reported(f"{source}: its variables/variables.index is missing or truncated", remedy):
        reader = tf.train.load_checkpoint(str(prefix))
    shards = listing(sorted(f"variables/{file.name}" for file in prefix.parent.glob("*.data-*"))) or "variables' data"
    with reported(f"{source}: its {shards} is missing or truncated", remedy):
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype != tf.variant:
                reader.get_tensor(name)


def _load(source: Source) -> Any:
    """Load a SavedModel. Tags choose among the graphs of a TensorFlow 1 model that holds several."""
    try:
        return tf.saved_model.load(str(source.path))
    except ValueError:
        return tf.saved_model.load(str(source.path), tags=[tf.saved_model.SERVING])


def _signature(source: Source, signatures: Mapping[str, Any]) -> str:
    names = sorted(name for name in signatures if not name.startswith("_"))
    if not names:
        raise NpumakeError(f"{source}: has no signature\n  save it with one:  tf.saved_model.save(..., signatures=...)")
    if source.signature is not None:
        if source.signature not in names:
            raise ConfigError(
                f'{source}: has no signature "{source.signature}"\n  {suggestion(source.signature, names)}'
            )
        return source.signature
    if len(names) > 1 and DEFAULT_SIGNATURE not in names:
        raise ConfigError(f"{source}: has the signatures {listing(names)}\n  choose one:  signature: {names[0]}")
    chosen = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else names[0]
    if others := [name for name in names if name not in (chosen, "serve")]:  # Keras 3 exports its one function twice.
        warn(f'{source.label}: the signature "{chosen}" is taken; "signature" can choose {listing(others)}')
    return chosen
