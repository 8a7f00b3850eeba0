"""Describes a package in Triton's model configuration, and writes it into a model repository."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from npumake.errors import NpumakeError, listing, warn
from npumake.files import write_bytes
from npumake.graph.interface import TensorType
from npumake.graph.session import Session
from npumake.graph.storage import save_graph
from npumake.package.contents import Package
from npumake.package.export import as_qdq

VERSION = "1"


def datatype(tensor: TensorType) -> str:
    """A tensor's datatype, as the KServe protocol spells it."""
    if not (name := tensor.dtype and np_to_triton_dtype(np.dtype(tensor.dtype))):
        raise NpumakeError(
            f'Triton has no type for "{tensor.name}", which is {tensor.dtype or "not a tensor of a known type"}\n'
            "  export the source model with plain tensors as its inputs and outputs"
        )
    return str(name)


def dims(tensor: TensorType) -> list[int]:
    """A tensor's sizes for Triton, with -1 for one that depends on the data. It cannot say that of a rank."""
    return [-1] if tensor.shape is None else [-1 if size is None else size for size in tensor.shape]


def model_config(name: str, package: Package, max_batch_size: int = 0, **fields: Any) -> Any:
    """Describe the package for Triton. With a `max_batch_size`, the first axis is the batch, and is left out."""

    def described(tensor: TensorType) -> dict[str, Any]:
        kind = "TYPE_" + datatype(tensor).replace("BYTES", "STRING")
        return {"name": tensor.name, "data_type": kind, "dims": dims(tensor)[bool(max_batch_size) :]}

    inputs, outputs = ([described(each) for each in side] for side in package.interface)
    return model_config_pb2.ModelConfig(
        name=name, max_batch_size=max_batch_size, input=inputs, output=outputs, **fields
    )


def write_model(package: Package, repository: Path, name: str) -> Path:
    """Add the package to a Triton repository as QDQ ONNX, unbatched as its shapes are static. Gives its folder."""
    config, folder = model_config(name, package, platform="onnxruntime_onnx"), repository / name
    for tensor in (*config.input, *config.output):
        tensor.dims[:] = list(tensor.dims) or [1]  # Triton has no scalars: its ONNX backend takes them as [1].
    graph = as_qdq(package)
    if unranked := {each.name for each in package.outputs if each.shape is None}:
        try:
            results = Session(graph).run({each.name: np.ones(each.shape, each.dtype) for each in graph.inputs})
        except NpumakeError as error:
            raise NpumakeError(
                f"Triton needs the rank of {listing(sorted(unranked))}, which neither the package nor a run gives\n"
                "  end the source model in a Reshape, or give its custom operator a  @shapes  function"
            ) from error
        for tensor in (each for each in config.output if each.name in unranked):
            tensor.dims[:] = [-1] * np.ndim(results[tensor.name]) or [1]
    if package.plugins:
        warn(
            f"the model needs the custom operators of {listing(package.plugins)}\n"
            "  in config.pbtxt, name an onnxruntime library of them under model_operations"
        )
    save_graph(graph, folder / VERSION / "model.onnx")
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    write_bytes(folder / "config.pbtxt", text.encode())
    return folder
