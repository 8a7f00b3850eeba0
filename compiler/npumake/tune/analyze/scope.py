"""How much work an analysis does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    samples: int = 16
    """How many evaluation samples the layers are measured on, and each setting is first tried on."""
    trials: int = 6
    """The most settings that are tried."""
    quick: bool = False
    """Whether the other evaluation samples are never run: neither to find the worst, nor to confirm a gain."""
