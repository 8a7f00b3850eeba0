"""Graphs to and from ONNX files, with or without external data."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from npumake.errors import NpumakeError
from npumake.files import mapped, replacing
from npumake.graph.model import Graph, subgraphs
from npumake.graph.wire import Chunks, with_raw_data, without_raw_data
from npumake.numerics import Array

BESIDE = "beside"
"""The location of a weight that a Graph holds as an array."""
MIN_WEIGHT_BYTES = 1024
MAX_EMBEDDED_BYTES = 2**31 - 2**26
"""Protobuf holds 2 GiB; this leaves room for the graph itself."""


def is_weight(dtype: np.dtype[np.generic], size: int) -> bool:
    """Whether a constant is held beside the skeleton. Shape inference needs the small ones inside."""
    return dtype.isbuiltin == 1 and dtype.kind in "fiub" and size * dtype.itemsize >= MIN_WEIGHT_BYTES


RawData = Mapping[int, memoryview]
"""The bytes that were taken out of a model's initializers, by each one's place among them."""


def parse_model(data: memoryview, path: Path) -> tuple[onnx.ModelProto, RawData]:
    try:
        skeleton, raw_data = without_raw_data(data)
        proto: onnx.ModelProto = onnx.ModelProto.FromString(skeleton)
    except (DecodeError, ValueError):
        proto = onnx.ModelProto()
    if not (proto.ir_version and proto.HasField("graph") and proto.opset_import):
        raise NpumakeError(f"{path}: is not an ONNX model, or is truncated\n  export or copy it again")
    return proto, raw_data


def load_graph(path: Path) -> Graph:
    return graph_from(mapped(path), path)


def graph_from(data: memoryview, path: Path) -> Graph:
    """The graph in the bytes of the file `path`, which need exist only if it has external data beside it."""
    proto, raw_data = parse_model(data, path)
    return split_weights(proto, path, raw_data)


def split_weights(proto: onnx.ModelProto, path: Path, raw_data: RawData | None = None) -> Graph:
    """Separate a model's weights from its `proto`, reading external data from beside `path`."""
    weights = {}
    for number, tensor in enumerate(proto.graph.initializer):
        if isinstance(tensor.name, bytes):  # protobuf gives these where the text is not UTF-8.
            raise NpumakeError(f"{path}: the name of the weight {tensor.name!r} is damaged\n  export or copy it again")
        data = (raw_data or {}).get(number)
        if is_weight(_dtype(tensor, path), math.prod(tensor.dims)):
            weights[tensor.name] = _value(tensor, data, path)
            tensor.CopyFrom(_reference(tensor, location=BESIDE))
        elif data:
            tensor.raw_data = bytes(data)
    for tensor in _tensors(proto):
        if external_data_helper.uses_external_data(tensor) and weights.get(tensor.name) is None:
            raw = _external_bytes(tensor, path).tobytes()
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
            tensor.raw_data = raw
    try:
        # Parsing afresh frees the weights' bytes, which protobuf's arena would keep.
        return Graph(onnx.ModelProto.FromString(proto.SerializeToString()), weights)
    except (ValueError, TypeError, KeyError) as error:
        raise NpumakeError(f"{path}: holds a damaged tensor: {error}\n  export the model again") from error


def sidecars(path: Path) -> list[str]:
    """The external data files that the model at `path` reads, relative to its folder."""
    proto, _ = parse_model(mapped(path), path)
    return sorted({_location(tensor, path).as_posix() for tensor in external_tensors(proto)})


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return list(filter(external_data_helper.uses_external_data, _tensors(proto)))


def save_graph(graph: Graph, path: Path) -> None:
    chunks = serialized(proto_to_save(graph, path), graph)
    with replacing(path) as file:
        file.writelines(chunks)


def is_one_file(graph: Graph) -> bool:
    """Whether the graph's weights fit in its ONNX file."""
    held = (graph.weights[each.name] for each in graph.proto.graph.initializer if each.name in graph.weights)
    return sum(value.nbytes for value in held) <= MAX_EMBEDDED_BYTES


def proto_to_save(graph: Graph, path: Path) -> onnx.ModelProto:
    """A copy of the model, for `serialized` to complete. Weights past protobuf's limit are written beside `path`."""
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    held = [(t, graph.weights[t.name]) for t in proto.graph.initializer if t.name in graph.weights]
    if is_one_file(graph):
        for tensor, _ in held:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = b""
        return proto
    sidecar = path.with_name(f"{path.name}.data")
    with replacing(sidecar) as file:
        for tensor, value in held:
            file.write(bytes(-file.tell() % 4096))
            tensor.CopyFrom(_reference(tensor, location=sidecar.name, offset=file.tell(), length=value.nbytes))
            file.write(np.ascontiguousarray(value).data)
    return proto


def serialized(proto: onnx.ModelProto, graph: Graph) -> Chunks:
    """The bytes of what `proto_to_save` gave, with the graph's weights in the places that it left empty."""
    raw_data = {
        number: np.ascontiguousarray(graph.weights[tensor.name]).reshape(-1).view(np.uint8).data
        for number, tensor in enumerate(proto.graph.initializer)
        if tensor.name in graph.weights
    }
    return with_raw_data(proto.SerializeToString(), raw_data)


def beside(name: str, value: Array) -> onnx.TensorProto:
    """The initializer that stands for a weight which a Graph holds as an array."""
    described = onnx.TensorProto(name=name, data_type=helper.np_dtype_to_tensor_dtype(value.dtype), dims=value.shape)
    return _reference(described, location=BESIDE)


def _reference(tensor: onnx.TensorProto, **where: str | int) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.name,
        data_type=tensor.data_type,
        dims=tensor.dims,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in where.items()],
    )


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from proto.graph.initializer
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer
            nodes.extend(graph.node)


def _dtype(tensor: onnx.TensorProto, path: Path) -> np.dtype[np.generic]:
    try:
        return helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError as error:
        raise NpumakeError(f'{path}: the weight "{tensor.name}" has no valid type\n  export it again') from error


def _value(tensor: onnx.TensorProto, raw_data: memoryview | None, path: Path) -> Array:
    try:
        if external_data_helper.uses_external_data(tensor):
            return _external_bytes(tensor, path).view(_dtype(tensor, path)).reshape(tensor.dims)
        if raw_data is None or tensor.HasField("segment"):
            return numpy_helper.to_array(tensor)
        value = np.frombuffer(raw_data, _dtype(tensor, path)).reshape(tensor.dims).copy()
        value.flags.writeable = False
        return value
    except ValueError as error:
        raise NpumakeError(
            f'{path}: the data of "{tensor.name}" do not fit its shape {list(tensor.dims)}\n  export the model again'
        ) from error


def _location(tensor: onnx.TensorProto, path: Path) -> Path:
    written = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    location = Path(written.replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts:
        raise NpumakeError(
            f'{path}: the data of "{tensor.name}" are at "{written}", outside the model\'s folder\n'
            "  save the model again with its data beside it"
        )
    return location


def _external_bytes(tensor: onnx.TensorProto, path: Path) -> Array:
    file = path.parent / _location(tensor, path)
    if not file.is_file():
        raise NpumakeError(f"{file}: is missing\n  {path.name} keeps its weights there: copy it too")
    where = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(where.get("offset", 0))
    length = int(where.get("length", math.prod(tensor.dims) * _dtype(tensor, path).itemsize))
    if offset + length > file.stat().st_size:
        raise NpumakeError(
            f'{file}: is truncated: it has {file.stat().st_size:,} bytes, and "{tensor.name}" ends at '
            f"{offset + length:,}\n  copy it again (if it is a Git LFS pointer:  git lfs pull)"
        )
    return np.fromfile(file, np.uint8, length, offset=offset)
