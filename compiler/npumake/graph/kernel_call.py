"""Runs one node with a plugin's NumPy kernel, and holds the results to the types that the import recorded."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npumake.graph.custom import plain_attributes
from npumake.graph.model import Node, Tensor
from npumake.numerics import Array
from npumake.plugins.loading import Definition


class KernelCall:
    def __init__(self, node: Node, kernel: Definition) -> None:
        self._node, self._kernel = node, kernel
        self._constants = {tensor.name: tensor.array for tensor in node.inputs if tensor.is_constant}

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        node, known = self._node, {**tensors, **self._constants}
        # Copies, which the kernel may change.
        inputs = [np.array(known[name]) if name else None for name in node.proto.input]
        results = self._kernel.results(node.name, inputs, plain_attributes(node.proto), len(node.proto.output))
        named = dict(zip(node.proto.output, results, strict=True))
        return {tensor.name: self._checked(named[tensor.name], tensor) for tensor in node.outputs}

    def _checked(self, result: Any, tensor: Tensor) -> Array:
        if not isinstance(result, np.ndarray | np.generic | int | float):
            raise self._kernel.fault(self._node.name, f"gave a {type(result).__name__}", "return NumPy arrays")
        array = np.asarray(result)
        dtype, dims = tensor.dtype or array.dtype, array.shape if tensor.dims is None else tensor.dims
        fits = len(dims) == array.ndim and all(d in (None, size) for d, size in zip(dims, array.shape, strict=True))
        if not (fits and np.can_cast(array.dtype, dtype, "same_kind")):
            what = f'gave {array.dtype} {list(array.shape)} for "{tensor.name}", which is {dtype} {list(dims)}'
            raise self._kernel.fault(self._node.name, what, "mend the kernel, or the operator's shapes function")
        return np.array(array, dtype, order="C")  # A copy, in case the kernel reuses its buffer.
