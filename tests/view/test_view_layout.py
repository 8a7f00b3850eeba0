from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from npumake.report.view import layout
from npumake.report.view.layout import Wire, lay_out


def random_graph(seed):
    """With several outputs from one vertex, long wires, separate parts and lone vertices."""
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 60))
    wires = []
    for source in range(size - 1):
        for _ in range(random.choice(3, p=[0.15, 0.7, 0.15])):
            targets = source + random.geometric(0.3, size=random.integers(1, 4))
            wires.append(Wire(source, tuple(sorted(set(np.minimum(targets, size - 1).tolist())))))
    return sorted(random.integers(5, size=size).tolist()), wires


def least_gap(result, wires):
    """Between any two things in a row, be they vertices or passing wires."""
    taken = defaultdict(list)
    for column, row in result.vertices:
        taken[row].append(column)
    for wire, trunk in zip(wires, result.trunks, strict=True):
        for row, column in enumerate(trunk, result.vertices[wire.source][1] + 1):
            taken[row].append(column)
    return min((b - a for columns in taken.values() for a, b in pairwise(sorted(columns))), default=1)


@pytest.mark.parametrize("seed", range(60))
def test_wires_run_down_bands_are_apart_and_nothing_overlaps(seed):
    bands, wires = random_graph(seed)
    result = lay_out(bands, wires)
    rows = [row for _, row in result.vertices]
    for wire, trunk in zip(wires, result.trunks, strict=True):
        assert min(rows[target] for target in wire.targets) > rows[wire.source]
        assert len(trunk) == max(rows[target] for target in wire.targets) - rows[wire.source] - 1
    assert [band for _, band in sorted(zip(rows, bands, strict=True))] == bands
    assert len(set(zip(rows, bands, strict=True))) == len(set(rows))
    assert least_gap(result, wires) > 0.98


@pytest.mark.parametrize("seed", range(10))
def test_only_wires_pass_the_row_above_a_spaced_band(seed):
    bands, wires = random_graph(seed)
    rows = [row for _, row in lay_out(bands, wires, spaced=range(5)).vertices]
    assert not {min(row for row, own in zip(rows, bands, strict=True) if own == band) - 1 for band in bands} & set(rows)


def test_a_chain_is_a_straight_line():
    result = lay_out([0] * 10_000, [Wire(index, (index + 1,)) for index in range(9_999)])
    assert result.vertices == [(0, row) for row in range(10_000)]


def test_the_longest_wires_go_unrouted_past_the_limit(monkeypatch):
    monkeypatch.setattr(layout, "MAX_WAYPOINTS", 10)
    chain = [Wire(index, (index + 1,)) for index in range(20)]
    result = lay_out([0] * 21, [*chain, Wire(0, (20,)), Wire(2, (6,)), Wire(9, (14,))])
    assert [len(trunk) for trunk in result.trunks[-3:]] == [0, 3, 4]
