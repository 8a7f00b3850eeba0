"""The settings that would quieten the noisiest layers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npumake.config.settings import Quantization

ENOUGH = 0.6
"""The share of the noise that the layers named should make up."""
MOST_LAYERS = 8


def advise(layers: Sequence[Mapping[str, Any]], settings: Quantization) -> list[dict[str, Any]]:
    """Each has `why`, and a `setting` to put under `quantization`, or else None. The largest share comes first."""
    ranked = sorted(layers, key=lambda row: -row["share"])[:MOST_LAYERS]
    noisy = [row for n, row in enumerate(ranked) if sum(each["share"] for each in ranked[:n]) < ENOUGH]
    by_cause = {cause: [row for row in noisy if row["cause"] == cause] for cause in ("rounding", "clipping", "weights")}
    found = [
        {"share": sum(row["share"] for row in rows), "why": why, "setting": setting}
        for rows, why, setting in _remedies(by_cause, settings)
        if rows
    ]
    return sorted(found, key=lambda each: -each["share"])


def _remedies(
    noisy: Mapping[str, list[Mapping[str, Any]]], settings: Quantization
) -> Iterator[tuple[list[Mapping[str, Any]], str, str | None]]:
    narrow = [row for row in noisy["rounding"] if row["activation_bits"] == 8]
    yield narrow, "8 bits are too coarse for these activations", _override(narrow, "tensor", "activation_bits", 16)

    clipping = noisy["clipping"]
    if settings.range == "percentile":
        yield clipping, "the percentile cuts off values that matter", "range: mse"
    else:
        yield clipping, "these samples pass the calibrated ranges: calibrate on more samples like them", None

    for bits in (4, 8):
        rows = [row for row in noisy["weights"] if row["weight_bits"] == bits]
        if settings.effort == "default":
            yield rows, f"{bits}-bit weights can be fitted to the samples, at no cost in cycles", "effort: high"
        else:
            yield (
                rows,
                f"{bits} bits are too coarse for these weights",
                _override(rows, "name", "weight_bits", 2 * bits),
            )


def _override(rows: Sequence[Mapping[str, Any]], field: str, key: str, bits: int) -> str:
    return f"overrides: [{{match: {json.dumps([row[field] for row in rows], ensure_ascii=False)}, {key}: {bits}}}]"
