"""How an encoder of a fixed length takes shorter sequences: they are filled up, and its mask hides the filling."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from npumake.errors import NpumakeError, listing
from npumake.files import canonical_json
from npumake.numerics import Array

KEY = "npumake.any_length"


@dataclass(frozen=True)
class AnyLength:
    """Says which tensors of a model run along its tokens. Axes count from the last, so they are negative."""

    length: int
    """The compiled count of tokens."""
    mask: str
    """The input of [batch, token] that is 0 where a token is to be hidden."""
    inputs: dict[str, int]
    """The token axis of each of the other inputs that has one."""
    outputs: dict[str, int]
    takes_embeddings: bool
    """Whether the model starts after its embedding layer."""

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(asdict(self)).decode()}

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> "AnyLength | None":
        return cls(**json.loads(metadata[KEY])) if KEY in metadata else None

    def count(self, arrays: Mapping[str, Any]) -> int:
        """How many tokens the inputs hold. Raise an error if they hold none, or disagree."""
        axes = {name: axis for name, axis in {**self.inputs, self.mask: -1}.items() if name in arrays}
        counts = {n: np.shape(arrays[n])[axis] if np.ndim(arrays[n]) >= -axis else 0 for n, axis in axes.items()}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            found = listing(f'{count} in "{name}"' for name, count in counts.items())
            raise NpumakeError(f"the count of tokens is {found}\n  give every input as many, and at least 1")
        return next(iter(counts.values()), self.length)

    def filled(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Bring the inputs to the compiled length, cutting longer ones, and add the mask if it is left out.

        The filling repeats the sequence, so that it has no values that calibration would not otherwise meet.
        """
        count, places, filled = self.count(arrays), np.arange(self.length), dict(arrays)
        batch: tuple[int, ...] = (1,)
        for name in (each for each in self.inputs if each in arrays):
            filled[name] = np.take(arrays[name], places % count, self.inputs[name])
            batch = filled[name].shape[: self.inputs[name]]
        mask = np.take(arrays.get(self.mask, np.ones((*batch, count), bool)), places % count, -1)
        return filled | {self.mask: mask * (places < count)}

    def trimmed(self, outputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The outputs without the rows of the filling."""
        return {n: x.take(range(count), self.outputs[n]) if n in self.outputs else x for n, x in outputs.items()}
