"""What a front end gives: each has `convert(source: Source) -> Converted`.

A front end runs with the console silenced and its extra known to be installed. It names the model as `str(source)`
in errors. Any exception but an `NpumakeError` is reported as the converter's refusal of the model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from npumake.config.settings import InputSetting
from npumake.graph.model import Graph
from npumake.numerics import Array

LEAST_AGREEMENT_DB = 60.0


@dataclass(frozen=True)
class Reference:
    """The source in its own framework, and how near to it the import must be."""

    framework: str
    """Its name, for messages."""
    run: Callable[[Mapping[str, Array]], Mapping[str, Array]]
    """From every input, by name, to the tensors to compare: the outputs, or any others of the converted graph."""
    least_db: float = LEAST_AGREEMENT_DB
    steps: int = 0
    """For a quantized model. Its integer outputs pass within so many steps, or else with `least_db`."""
    examples: Mapping[str, Array] = field(default_factory=dict)
    """For inputs that made-up values do not suit. Those are 0 to 1 for floats, any byte, and 1 for other integers."""


@dataclass(frozen=True)
class Converted:
    graph: Graph
    """With the source's own input and output names; sizes may be open. From a ModelProto: `split_weights`."""
    reference: Reference | None = None
    inputs: Mapping[str, InputSetting] | None = None
    """In place of the source's, where the front end has added defaults to them or respelt their names."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """For the imported graph to carry to later stages."""
