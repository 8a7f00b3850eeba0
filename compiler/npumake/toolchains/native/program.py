"""The integer program: primitives over views, with every multiplier explicit. It knows no target."""

from dataclasses import dataclass, field

from npumake.lowering.network.layers import Kind
from npumake.lowering.network.view import View
from npumake.numerics import Array, Window


@dataclass(frozen=True)
class Primitive:
    """One untiled operation. Its operands have the shapes and meanings that the ISA's page gives the instructions'."""

    kind: Kind
    node: str
    operands: dict[str, View]
    """By role: x and y, and those of its instruction's other operands that it has."""
    window: Window = field(default_factory=Window)


@dataclass(frozen=True)
class Boundary:
    """A tensor that the host writes or reads. Its scale and zero point broadcast to its shape."""

    name: str
    view: View
    scale: Array
    zero_point: Array
    is_kept: bool = False
    """Whether it is an input that the next run reads again, so that nothing else may take its place."""


@dataclass(frozen=True)
class Program:
    primitives: tuple[Primitive, ...]
    inputs: tuple[Boundary, ...]
    outputs: tuple[Boundary, ...]
