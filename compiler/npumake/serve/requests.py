"""An inference request and its answer, whichever transport carries them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from npumake.numerics import Array

Parameters = dict[str, bool | int | float | str]


@dataclass
class RequestInput:
    name: str
    datatype: str
    shape: list[int]
    parameters: Parameters = field(default_factory=dict)
    data: Any = None
    """A memoryview of raw contents, gRPC's typed contents, `JsonValues`, or any other JSON value."""


@dataclass
class RequestedOutput:
    name: str
    parameters: Parameters = field(default_factory=dict)


@dataclass
class InferenceRequest:
    inputs: list[RequestInput]
    outputs: list[RequestedOutput] = field(default_factory=list)
    parameters: Parameters = field(default_factory=dict)
    id: str = ""


Answer = Sequence[tuple[RequestedOutput, Array]]
