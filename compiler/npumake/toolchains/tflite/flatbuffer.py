"""The bytes of a TFLite file, through the schema that LiteRT ships."""

import json
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npumake.numerics import Array, integer_type
from npumake.toolchains.tflite.steps import TfliteStep
from npumake.toolchains.tflite.tensors import Parameter, Stored
from npumake.toolchains.tflite.writer import TfliteModel

PORTS = b"npumake.ports"
"""The metadata entry that gives each input and output as the model has it, in JSON."""
ALIGNMENT = 16


class _Builtin(NamedTuple):
    options: str | None
    narrow_version: int
    wide_version: int


_BUILTINS = {
    "ABS": _Builtin(None, 2, 3),
    "ADD": _Builtin("AddOptions", 2, 3),
    "AVERAGE_POOL_2D": _Builtin("Pool2DOptions", 2, 3),
    "BATCH_MATMUL": _Builtin("BatchMatMulOptions", 2, 3),
    "CONCATENATION": _Builtin("ConcatenationOptions", 2, 3),
    "CONV_2D": _Builtin("Conv2DOptions", 3, 4),
    "DEPTHWISE_CONV_2D": _Builtin("DepthwiseConv2DOptions", 3, 5),
    "ELU": _Builtin(None, 1, 1),
    "EXP": _Builtin(None, 2, 2),
    "FULLY_CONNECTED": _Builtin("FullyConnectedOptions", 12, 12),
    "GELU": _Builtin("GeluOptions", 2, 2),
    "HARD_SWISH": _Builtin(None, 1, 1),
    "LEAKY_RELU": _Builtin("LeakyReluOptions", 2, 2),
    "LOG": _Builtin(None, 2, 2),
    "LOGISTIC": _Builtin(None, 2, 3),
    "MAXIMUM": _Builtin(None, 2, 4),
    "MAX_POOL_2D": _Builtin("Pool2DOptions", 2, 3),
    "MEAN": _Builtin("ReducerOptions", 2, 3),
    "MINIMUM": _Builtin(None, 2, 4),
    "MUL": _Builtin("MulOptions", 3, 4),
    "PAD": _Builtin(None, 2, 3),
    "PADV2": _Builtin(None, 2, 3),
    "PRELU": _Builtin(None, 1, 1),
    "QUANTIZE": _Builtin(None, 2, 2),
    "REDUCE_MAX": _Builtin("ReducerOptions", 2, 3),
    "REDUCE_MIN": _Builtin("ReducerOptions", 2, 3),
    "RELU": _Builtin(None, 2, 3),
    "RELU6": _Builtin(None, 2, 3),
    "RESHAPE": _Builtin(None, 1, 1),
    "RESIZE_BILINEAR": _Builtin("ResizeBilinearOptions", 3, 4),
    "RESIZE_NEAREST_NEIGHBOR": _Builtin("ResizeNearestNeighborOptions", 2, 4),
    "SLICE": _Builtin(None, 2, 4),
    "SOFTMAX": _Builtin("SoftmaxOptions", 2, 3),
    "STRIDED_SLICE": _Builtin("StridedSliceOptions", 2, 5),
    "SUB": _Builtin("SubOptions", 2, 5),
    "TANH": _Builtin(None, 2, 3),
    "TRANSPOSE": _Builtin(None, 2, 5),
}


class _AlignedBuffer:
    """A buffer that a device can read in place. The schema's own class aligns only to 4 bytes."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def Pack(self, builder: Any) -> int:  # noqa: N802
        builder.Prep(ALIGNMENT, len(self._data))
        vector = builder.CreateByteVector(self._data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return int(schema.BufferEnd(builder))


class _Tables:
    """Numbers the tensors, buffers and kinds of operator as they are first used."""

    def __init__(self, model: TfliteModel) -> None:
        self._names = model.names
        self._numbers: dict[Stored | Parameter, int] = {}
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.kinds: dict[tuple[str, int], int] = {}

    def buffer(self, data: bytes) -> int:
        self.buffers.append(_AlignedBuffer(data))
        return len(self.buffers) - 1

    def tensor(self, x: Stored | Parameter) -> int:
        if x not in self._numbers:
            self._numbers[x] = len(self.tensors)
            self.tensors.append(self._described(x))
        return self._numbers[x]

    def _described(self, x: Stored | Parameter) -> Any:
        tensor, name = schema.TensorT(), f"constant:{len(self.tensors)}"
        if isinstance(x, Stored):
            name, shape, dtype = self._names.get(x, name), x.shape, integer_type(x.grid.bits)
            tensor.quantization = _quantization(np.array([x.grid.scale]), x.grid.zero_point, 0)
        else:
            shape, dtype = x.integers.shape, x.integers.dtype
            tensor.quantization = None if x.scales is None else _quantization(x.scales, 0, x.axis)
        tensor.name, tensor.shape, tensor.hasRank = name, list(shape), True
        tensor.type = getattr(schema.TensorType, dtype.name.upper())
        tensor.buffer = 0 if x.integers is None else self.buffer(x.integers.astype(dtype).tobytes())
        return tensor

    def operator(self, step: TfliteStep) -> Any:
        op, operator = str(step.operator.op), schema.OperatorT()
        builtin = _BUILTINS[op]
        version = builtin.narrow_version if step.result.grid.bits == 8 else builtin.wide_version
        operator.opcodeIndex = self.kinds.setdefault((op, version), len(self.kinds))
        operator.inputs, operator.outputs = [self.tensor(x) for x in step.operator.inputs], [self.tensor(step.result)]
        if builtin.options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, builtin.options)
            operator.builtinOptions = getattr(schema, f"{builtin.options}T")(**step.operator.options)
        return operator


def _quantization(scales: Array, zero_point: int, axis: int) -> Any:
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=scales.astype(np.float32), zeroPoint=zero_points, quantizedDimension=axis
    )


def _operator_code(op: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, op)
    return schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), version=version, builtinCode=code)


def serialized(model: TfliteModel) -> bytes:
    tables = _Tables(model)
    inputs = [tables.tensor(x) for x in model.inputs]
    operators = [tables.operator(step) for step in model.steps]
    outputs = [tables.tensor(x) for x in model.outputs]
    ports = {
        port.name: {"shape": model.shapes[port.name], "permutation": port.permutation}
        for port in (*model.inputs.values(), *model.outputs.values())
    }
    file = schema.ModelT(
        version=3,
        description="npumake",
        operatorCodes=[_operator_code(*kind) for kind in tables.kinds],
        subgraphs=[schema.SubGraphT(tables.tensors, inputs, outputs, operators, "main")],
        metadata=[schema.MetadataT(PORTS, tables.buffer(json.dumps(ports).encode()))],
        buffers=tables.buffers,
    )
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class ModelPort(NamedTuple):
    shape: list[int]
    permutation: list[int] | None
    """From the model's axes to the file's."""


def model_ports(data: bytes) -> dict[str, ModelPort]:
    """The inputs and outputs of a file that `serialized` made, by name."""
    file = schema.Model.GetRootAs(data)
    (entry,) = (each for each in map(file.Metadata, range(file.MetadataLength())) if each.Name() == PORTS)
    ports = json.loads(file.Buffers(entry.Buffer()).DataAsNumpy().tobytes())
    return {name: ModelPort(**port) for name, port in ports.items()}


def builtin_results(data: bytes) -> list[str]:
    """The names of the tensors that TFLite's own operators write in any file, as against custom operators."""
    file = schema.Model.GetRootAs(data)
    graph = file.Subgraphs(0)
    return [
        graph.Tensors(operator.Outputs(0)).Name().decode()
        for operator in map(graph.Operators, range(graph.OperatorsLength()))
        if file.OperatorCodes(operator.OpcodeIndex()).CustomCode() in (None, b"")
    ]
