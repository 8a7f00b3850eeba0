"""A constraint is one object that gives the check, the message and the row in the operator table."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npumake.graph.mblt import Reason
from npumake.graph.model import Node, Tensor

MAX_RANK = 8
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class NpuLimits:
    """The sizes that one NPU can take. By default there are none, which leaves what the lowering itself requires."""

    name: str = ""
    multi_function_unit: bool = True
    max_kernel_taps: int = sys.maxsize
    max_stride: int = sys.maxsize
    max_reduction: int = sys.maxsize
    max_tile_bytes: int = sys.maxsize


@dataclass(frozen=True)
class Constraint:
    rule: str
    limit: Callable[[NpuLimits], str]
    violation: Callable[[Node, NpuLimits], str | None]
    """The actual value, if it breaks the rule."""
    remedy: str
    basic: bool = False
    """Other constraints may take it that the basic ones hold."""

    def check(self, node: Node, limits: NpuLimits) -> Reason | None:
        actual = self.violation(node, limits)
        return None if actual is None else Reason(self.rule, actual, self.limit(limits), self.remedy)


def requires(
    rule: str, limit: str, violation: Callable[[Node], str | None], remedy: str, *, basic: bool = False
) -> Constraint:
    """A rule that is the same on every target."""
    return Constraint(rule, lambda _: limit, lambda node, _: violation(node), remedy, basic)


def at_most(rule: str, measure: Callable[[Node], int], limit: Callable[[NpuLimits], int], remedy: str) -> Constraint:
    def violation(node: Node, limits: NpuLimits) -> str | None:
        return f"{actual:,}" if (actual := measure(node)) > limit(limits) else None

    return Constraint(rule, lambda limits: f"at most {limit(limits):,}", violation, remedy)


def one_of(attribute: str, *allowed: object) -> Constraint:
    """A rule that an attribute has one of these values, of which the first is its default."""
    limit = " or ".join(map(str, allowed))

    def violation(node: Node) -> str | None:
        actual = node.attributes.get(attribute, allowed[0])
        return None if actual in allowed else str(actual)

    return requires(attribute, limit, violation, f"export the model with {attribute} = {limit}")


def constant(*formal_names: str) -> Constraint:
    def violation(node: Node) -> str | None:
        tensors = [tensor for name in formal_names if (tensor := node.input(name)) and not tensor.is_constant]
        return _describe(tensors, lambda _: "is computed at run time")

    remedy = "make it an initializer; if it is a model input, fix it:  inputs: {NAME: {value: ...}}"
    return requires(f"constant {', '.join(formal_names)}", "known at compile time", violation, remedy, basic=True)


def fits_sram(smallest_tile_bytes: Callable[[Node], int]) -> Constraint:
    return at_most(
        "SRAM bytes for one output",
        smallest_tile_bytes,
        lambda limits: limits.max_tile_bytes,
        "split the layer, or use a smaller kernel, dilation or input",
    )


def sums_at_most(terms: Callable[[Node], int]) -> Constraint:
    return at_most("products in one sum", terms, lambda limits: limits.max_reduction, "split the layer's input")


def _describe(tensors: list[Tensor], how: Callable[[Tensor], str]) -> str | None:
    return "; ".join(f'"{tensor.name}" {how(tensor)}' for tensor in tensors) or None


def _data(node: Node) -> tuple[Tensor, ...]:
    return node.operands + node.outputs


def _reals(node: Node) -> tuple[Tensor, ...]:
    if node.op in CONVERSIONS:
        return node.inputs[:1] if node.op == "QuantizeLinear" else node.outputs
    return _data(node)


def _dims(tensor: Tensor) -> str:
    if tensor.dims is None:
        return "has no known shape"
    return f"is [{', '.join('?' if size is None else str(size) for size in tensor.dims)}]"


def _is_finite(tensor: Tensor) -> bool:
    return tensor.array.dtype.kind != "f" or bool(np.isfinite(tensor.array).all())


EVERY_OPERATOR = (
    requires(
        "static shapes",
        "sizes known at compile time",
        lambda node: _describe([t for t in _data(node) if not t.is_static], _dims),
        "keep what follows data-dependent sizes at the model's end, or pad to a fixed size",
        basic=True,
    ),
    requires(
        "tensor shape",
        f"not empty, and at most {MAX_RANK} axes",
        lambda node: _describe([t for t in _data(node) if 0 in t.shape or len(t.shape) > MAX_RANK], _dims),
        "remove empty tensors, and merge axes",
        basic=True,
    ),
    requires(
        "data type",
        "float32",
        lambda node: _describe(
            [t for t in _reals(node) if t.dtype not in (np.float32,) and t.dtype is not None],
            lambda t: f"is {t.dtype}",
        ),
        "compute it in float32, or keep it at the model's start or end",
    ),
    requires(
        "run-time input",
        "at least one",
        lambda node: None if node.operands else "none",
        "nothing: its result is a constant",
        basic=True,
    ),
)

FINITE_CONSTANTS = requires(
    "finite constants",
    "no NaN or infinity",
    lambda node: _describe([t for t in node.inputs if t.is_constant and not _is_finite(t)], lambda _: "is not finite"),
    "check the weights, or use a large finite number",
)

MULTI_FUNCTION_UNIT = Constraint(
    "multi-function unit",
    lambda _: "the target must have one",
    lambda _, limits: None if limits.multi_function_unit else f"{limits.name} has none",
    "build for a target that has one, such as regulus-rb or aries-rb",
)
