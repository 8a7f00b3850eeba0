"""Turns a model's outputs into objects: by the user's function, by a decoder, or as rows that the model's NMS kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from npumake.config.data import ObjectKind
from npumake.errors import NpumakeError
from npumake.evaluate.detection.decoder import HeadDecoder
from npumake.evaluate.detection.heads import Head, Outputs
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.detection.readings import COLUMNS, Reading
from npumake.evaluate.functions import UserFunction
from npumake.numerics import Array


@dataclass(frozen=True)
class Detector:
    find: Callable[[Outputs], Objects]
    reading: str
    head: Head | None = None

    @property
    def kind(self) -> ObjectKind:
        return ObjectKind(self.head.kind) if self.head else ObjectKind.BOXES

    @classmethod
    def of_decoder(cls, decoder: HeadDecoder) -> Self:
        return cls(decoder, str(decoder), decoder.head)

    @classmethod
    def of_function(cls, function: UserFunction) -> Self:
        def find(outputs: Outputs) -> Objects:
            copies = {name: np.array(each) for name, each in outputs.items()}  # The function may change them.
            return Objects.from_rows(_returned_rows(function(outputs=copies), function))

        return cls(find, function.label)

    @classmethod
    def of_reading(cls, reading: Reading) -> Self:
        def find(outputs: Outputs) -> Objects:
            if (rows := reading.rows(outputs)) is None:
                raise NpumakeError(f"the outputs cannot be read as before: {reading}\n  set evaluation.postprocess")
            return Objects.from_rows(rows)

        return cls(find, str(reading))


def _returned_rows(returned: Any, function: UserFunction) -> Array:
    remedy = f"return rows of {', '.join(COLUMNS)}, or an empty list"
    try:
        rows = np.asarray(returned, np.float64)
    except (TypeError, ValueError):
        rows = np.empty(())
    if rows.ndim == 0 or (rows.size and rows.shape[-1] != len(COLUMNS)):
        what = f"the shape {list(rows.shape)}" if rows.ndim else f"a {type(returned).__name__} that is no table"
        raise NpumakeError(f"{function}: returned {what}\n  {remedy}")
    rows = rows.reshape(-1, len(COLUMNS))
    if wrong := [label for label in rows[:, 5].tolist() if not (label.is_integer() and 0 <= label < 2**31)]:
        raise NpumakeError(f"{function}: returned the class {wrong[0]:g}, not a whole number from 0\n  {remedy}")
    return rows
