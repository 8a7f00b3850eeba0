"""A TFLite file as the mutable objects of LiteRT's schema."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from npumake.errors import NpumakeError
from npumake.files import read_bytes
from npumake.frontends.source.source import Source
from npumake.numerics import Array

IDENTIFIER = b"TFL3"
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class Flatbuffer:
    """A TFLite model that can be edited.

    `tensors`, `operators`, `inputs` and `outputs` are the main subgraph's; the last two are tensors' numbers.
    """

    def __init__(self, data: bytes) -> None:
        self._model = flatbuffer_utils.read_model_from_bytearray(data)
        main = self._model.subgraphs[0]
        self.tensors: list[Any] = main.tensors
        self.operators: list[Any] = main.operators
        self.inputs: list[int] = main.inputs
        self.outputs: list[int] = main.outputs

    @classmethod
    def read(cls, source: Source) -> "Flatbuffer":
        data = read_bytes(source.path)
        if data[4:8] != IDENTIFIER:
            raise NpumakeError(f"{source}: is not a TFLite model\n  check the backend, or export or copy it again")
        try:
            return cls(data)
        except Exception as error:  # Whatever reading past the end happens to raise.
            raise NpumakeError(f"{source}: is truncated or damaged\n  export or copy it again") from error

    def to_bytes(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))

    def name(self, tensor: int) -> str:
        return bytes(self.tensors[tensor].name or b"").decode(errors="replace")

    def type_name(self, tensor: int) -> str:
        return str(flatbuffer_utils.type_to_name(self.tensors[tensor].type)).lower()

    def kind(self, operator: Any) -> str:
        """A built-in operator's name in the schema, or a custom one's own."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        builtin = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "an operator newer than LiteRT")
        return bytes(code.customCode).decode() if builtin == "CUSTOM" else str(builtin)

    def is_custom(self, operator: Any) -> bool:
        return self.kind(operator) not in _OPERATORS.values()

    def is_constant(self, tensor: int) -> bool:
        data = self._model.buffers[self.tensors[tensor].buffer].data
        return data is not None and len(data) > 0

    def is_quantized(self, tensor: int) -> bool:
        scales = self.tensors[tensor].quantization
        return (
            "int" in self.type_name(tensor)
            and scales is not None
            and scales.scale is not None
            and len(scales.scale) > 0
        )

    def make_constant(self, tensor: int, array: Array) -> None:
        self.tensors[tensor].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))

    def integers(self, tensor: int) -> Array:
        """Return a constant's integers in one row."""
        return np.frombuffer(self._model.buffers[self.tensors[tensor].buffer].data, self.type_name(tensor))

    def add_tensor(self, shape: list[int], like: int | None = None) -> int:
        """Add a tensor with the type and scales of `like`, or else of float32."""
        tensor = schema.TensorT(shape=shape, name=f"npumake/tensor_{len(self.tensors)}".encode())
        if like is not None:
            tensor.type, tensor.quantization = self.tensors[like].type, self.tensors[like].quantization
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_integers(self, array: Array) -> int:
        tensor = self.add_tensor([*array.shape])
        self.tensors[tensor].type = schema.TensorType.INT32
        self.make_constant(tensor, array.astype(np.int32))
        return tensor

    def new_operator(self, kind: str, inputs: list[int], outputs: list[int], options: Any = None) -> Any:
        code = getattr(schema.BuiltinOperator, kind)
        short = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        self._model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=code))
        operator = schema.OperatorT(len(self._model.operatorCodes) - 1, inputs, outputs)
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        return operator
