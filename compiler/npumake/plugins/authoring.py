"""The marks that a plugin puts on its functions. They register nothing, so a marked function is still plain Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Role = Literal["decomposition", "shapes", "kernel", "macs"]
Marked = TypeVar("Marked", bound=Callable[..., Any])
MARKS = "npumake_marks"


@dataclass(frozen=True, eq=False)
class Tensor:
    """What is known of a tensor before the model runs."""

    dtype: Any
    """A NumPy type, or its name."""
    shape: Sequence[int | None] | None
    """None stands for a size, or a rank, that depends on the data."""
    value: Any = field(default=None, repr=False)
    """The array, if the tensor is a constant."""


def decomposition(operator: str) -> Callable[[Marked], Marked]:
    """Marks `f(op, *inputs, **attributes)`, which builds the outputs from standard operators, as in `op.Mul(x, 2)`."""
    return _marking("decomposition", operator)


def shapes(operator: str) -> Callable[[Marked], Marked]:
    """Marks `f(*inputs, **attributes)`, which takes a Tensor for each input and gives one for each output."""
    return _marking("shapes", operator)


def kernel(operator: str) -> Callable[[Marked], Marked]:
    """Marks `f(*inputs, **attributes)`, which takes a NumPy array for each input and gives one for each output."""
    return _marking("kernel", operator)


def macs(operator: str) -> Callable[[Marked], Marked]:
    """Marks `f(*inputs, **attributes)`, which takes a Tensor for each input and gives the count of the node's MACs."""
    return _marking("macs", operator)


def _marking(role: Role, operator: str) -> Callable[[Marked], Marked]:
    if not isinstance(operator, str):
        raise TypeError(f'name the operator, as in  @{role}("my.domain.MyOperator")')
    # torch writes domain::Operator, and ONNX's own domain has two names.
    domain, _, name = operator.replace("::", ".").rpartition(".")
    spelled = name if domain in ("", "ai.onnx") else f"{domain}.{name}"

    def mark(function: Marked) -> Marked:
        setattr(function, MARKS, (*getattr(function, MARKS, ()), (role, spelled)))
        return function

    return mark
