"""Ranks layers by their measured noise, weighted by how strongly each is predicted to reach each output."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npumake.analyze.measure import CAUSES, Measured
from npumake.numerics import Array, sqnr_db
from npumake.quantize.importance import importance_of, output_parts
from npumake.quantize.quantizer import Quantized

MOST_NAMED = 3
"""For each part of the output."""


def rank(quantized: Quantized, measured: Iterable[Measured]) -> dict[str, Any]:
    """`layers` is in the order that they run. A part is a tensor that is, or is joined into, an output of the body."""
    network, slots = quantized.network, quantized.plan.slots
    nodes: dict[tuple[str, bool], list[Measured]] = defaultdict(list)
    totals = {key: np.zeros(network.slot_count) for key in ("count", "signal", "accumulated")}
    for each in measured:
        nodes[each.name, each.layer is None].append(each)
        for key, total in totals.items():
            np.add.at(total, each.slots, each.sums[key])
    tensors = np.concatenate([np.full(len(origin.slots), n) for n, origin in enumerate(network.origins)])
    rows = [_row(parts, quantized, network.origins[tensors[parts[-1].slots[0]]].tensor) for parts in nodes.values()]

    overall, parts = np.zeros((len(nodes), len(CAUSES))), []
    for name, part in output_parts(network, slots).items():
        reach = importance_of(network, slots, quantized.statistics, [part]).slots / np.maximum(totals["count"], 1)
        noise = np.array([_weighted(each, reach) for each in nodes.values()])
        overall += noise
        shares = noise.sum(1) / max(noise.sum(), 1e-300)
        worst = [{"name": rows[n]["name"], "share": float(shares[n])} for n in np.argsort(-shares)[:MOST_NAMED]]
        db = sqnr_db(totals["signal"][part].sum(), totals["accumulated"][part].sum())
        parts.append({"name": name, "sqnr_db": db, "noisiest": [each for each in worst if each["share"] > 0]})
    for row, noise in zip(rows, overall / max(overall.sum(), 1e-300), strict=True):
        row |= {"share": float(noise.sum()), "cause": CAUSES[noise.argmax()]}
    return {"layers": rows, "body_outputs": parts}


def _weighted(parts: Sequence[Measured], reach: Array) -> list[float]:
    return [sum(float(part.sums[cause] @ reach[part.slots]) for part in parts) for cause in CAUSES]


def _row(parts: Sequence[Measured], quantized: Quantized, tensor: str | None) -> dict[str, Any]:
    def total(*keys: str) -> float:
        return sum(float(part.sums[key].sum()) for part in parts for key in keys)

    last, slots = parts[-1], np.unique(np.concatenate([part.slots for part in parts]))
    return {
        "name": last.name,
        "kind": last.layer.kernel.kind.value if last.layer else "INPUT",
        "tensor": tensor,
        "activation_bits": last.bits,
        "weight_bits": quantized.plan.precision.weight_bits[last.layer]
        if last.layer and last.layer.kernel.filters
        else None,
        "added_sqnr_db": sqnr_db(total("signal"), total(*CAUSES)),
        "accumulated_sqnr_db": sqnr_db(total("signal"), total("accumulated")),
        "saturated": total("saturated") / total("count"),
        "channels": len(slots),
        "dead_channels": int((~quantized.plan.slots.peak[:, slots].any(0)).sum()),
    }
