"""Settles the inputs' shapes before the conversion, which is right more often where it knows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from npumake.config.settings import InputSetting
from npumake.frontends.inputs import bind_inputs


@dataclass(frozen=True)
class SourcePort:
    dtype: np.dtype[Any]
    dims: Sequence[int | None] | None


def static_shapes(
    ports: Mapping[str, SourcePort], settings: Mapping[str, InputSetting], label: str
) -> dict[str, list[int]]:
    """Fix the inputs' shapes by the rules, and with the messages, that every other front end uses."""
    inputs = {
        name: ir.val(name, ir.DataType.from_numpy(port.dtype), None if port.dims is None else ir.Shape(port.dims))
        for name, port in ports.items()
    }
    fixed = bind_inputs(ir.Model(ir.Graph([*inputs.values()], [], nodes=[]), ir_version=8), settings, label)
    return {
        name: [*fixed[name].shape] if name in fixed else [*(v.shape or ir.Shape([])).numpy()]
        for name, v in inputs.items()
    }
