"""What one run of a model computed, as steps that can each write themselves into an ONNX graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch

from npumake.frontends.decoder import DecoderWriter
from npumake.graph.model import Shape
from npumake.numerics import Array


class UnwritableError(Exception):
    """The model does something that has no form here. The message completes "the model ..."."""


class Projection(NamedTuple):
    rows: "TapeStep"
    weight: Array
    """[output, input]."""
    bias: Array | None


@dataclass(frozen=True, eq=False)
class TapeStep:
    """One tensor of the run, and how it follows from earlier ones."""

    scope: str
    shape: Shape
    """In the graph, which leaves out the batch axis."""
    operands: tuple["TapeStep", ...]
    write: Callable[..., ir.Value]
    """From the operands' values to this one's."""
    is_per_token: bool
    """Whether it depends on the decoder's tokens, and so has a size that follows their count."""
    projection: Projection | None = None
    reshaped: "TapeStep | None" = None
    """These two are set where it is the result of a linear layer, or another step's elements in a new shape."""


class Tape:
    """The steps of a run on `tokens` tokens. That count must divide no other size, so that it marks the token axis."""

    def __init__(self, writer: DecoderWriter, tokens: int, positions: int) -> None:
        self.writer, self.tokens, self.positions, self.scope = writer, tokens, positions, ""
        self._steps: list[TapeStep] = []
        self._by_tensor: dict[int, tuple[Any, TapeStep]] = {}  # Holding a tensor keeps its id from being used again.

    def find(self, tensor: Any) -> TapeStep | None:
        """The step that gives a tensor. A constant has none."""
        return self._by_tensor.get(id(tensor), (None, None))[1]

    def __getitem__(self, tensor: Any) -> TapeStep:
        if (step := self.find(tensor)) is None:
            raise UnwritableError("uses a constant in place of an activation")
        return step

    def __setitem__(self, tensor: Any, step: TapeStep) -> None:
        self._by_tensor[id(tensor)] = tensor, step

    def step(self, shape: Shape, operands: Sequence[TapeStep], write: Callable[..., ir.Value], **more: Any) -> TapeStep:
        is_per_token = any(each.is_per_token for each in operands)
        self._steps.append(replace(TapeStep(self.scope, shape, tuple(operands), write, is_per_token), **more))
        return self._steps[-1]

    def node(self, op: str, result: Any, *inputs: Any, **attributes: Any) -> TapeStep:
        """A step of one ONNX node, which gives the tensor `result`. The inputs are steps, tensors and constants."""
        given = [each if isinstance(each, TapeStep) else self.find(each) or self.constant(each) for each in inputs]

        def write(*values: ir.Value) -> ir.Value:
            remaining = iter(values)
            return self.writer.add(
                op, *(next(remaining) if isinstance(x, TapeStep) else x for x in given), **attributes
            )

        return self.step(unbatched(result.shape), [each for each in given if isinstance(each, TapeStep)], write)

    def constant(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if self.tokens in value.shape:
            raise UnwritableError("has a tensor that depends on the count of tokens, and not on their position_ids")
        return array_of(value).reshape(unbatched(value.shape))

    def reshape(self, step: TapeStep, shape: Shape) -> TapeStep:
        source = step.reshaped or step
        if shape in (step.shape, source.shape):
            return step if shape == step.shape else source
        sizes = [-1 if step.is_per_token and size % self.tokens == 0 else size for size in shape]
        return self.step(shape, [source], lambda x: self.writer.add("Reshape", x, sizes), reshaped=source)

    def written(self, last: TapeStep) -> ir.Value:
        """Write the steps that `last` needs, and no others."""
        needed, values = {last}, dict[TapeStep, ir.Value]()
        for step in reversed(self._steps):
            needed.update(step.operands if step in needed else ())
        for step in (each for each in self._steps if each in needed):
            self.writer.scope = step.scope
            values[step] = step.write(*(values[each] for each in step.operands))
        return values[last]


def unbatched(shape: Sequence[int]) -> Shape:
    return tuple(shape[1:] if len(shape) > 2 and shape[0] == 1 else shape)


def array_of(tensor: Any) -> Array:
    return np.asarray(tensor.detach().numpy())
