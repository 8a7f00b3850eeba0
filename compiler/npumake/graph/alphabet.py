"""The symbols of a speech model that was trained with CTC, and how its scores become text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from npumake.files import canonical_json

if TYPE_CHECKING:
    from npumake.numerics import Array

KEY = "npumake.alphabet"


@dataclass(frozen=True)
class Alphabet:
    symbols: list[str]
    """What each class writes. The blank writes nothing."""

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(self.symbols).decode()}

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> "Alphabet | None":
        return cls(json.loads(metadata[KEY])) if KEY in metadata else None

    def spell(self, scores: "Array", share: float) -> str:
        """Decode the first `share` of [1, frame, class] scores: each frame's likeliest class, once for each run."""
        frames = scores[0, : round(share * scores.shape[1])]
        return " ".join("".join(self.symbols[number] for number, _ in groupby(frames.argmax(1).tolist())).split())
