"""Lays a graph out from top to bottom, in bands. The library orders each row and lines the rows up."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby, pairwise

from fast_sugiyama import from_edges

MAX_WAYPOINTS = 20_000
"""A wire takes a waypoint in each row that it passes, so their number can grow as the square of the graph's size."""
_SPACING = 1000

Point = tuple[float, int]
"""A column, where 1 is the least distance between neighbours, and a row."""


@dataclass(frozen=True)
class Wire:
    """One value's way from the vertex that makes it to the later ones that read it."""

    source: int
    targets: tuple[int, ...]


@dataclass(frozen=True)
class GraphLayout:
    vertices: list[Point]
    trunks: list[list[float]]
    """For each wire, its column in each row between its source and its last target. Empty if it is not routed."""


def lay_out(bands: Sequence[int], wires: Sequence[Wire], spaced: Container[int] = ()) -> GraphLayout:
    """Lay out the vertices and wires. `bands` has each vertex's band, in rising order, from top to bottom.

    The row above each band in `spaced` has no vertex, so every wire that crosses it has a column there for a label.
    """
    rows = _rows(bands, wires, spaced)
    fresh = count(len(bands))
    trunks = [[next(fresh) for _ in range(length)] for length in _trunk_lengths(rows, wires)]
    # Every link joins neighbouring rows, so the library's own ranking agrees with `rows`.
    links: list[tuple[int, int]] = []
    for wire, trunk in zip(wires, trunks, strict=True):
        chain = [wire.source, *trunk]
        steps = {target: rows[target] - rows[wire.source] - 1 for target in wire.targets}
        links += [*pairwise(chain), *((chain[step], target) for target, step in steps.items() if step < len(chain))]
        rows += range(rows[wire.source] + 1, rows[wire.source] + len(chain))
    columns = _side_by_side(_components(links, len(rows)), rows)
    return GraphLayout(
        [(columns[vertex], rows[vertex]) for vertex in range(len(bands))],
        [[columns[waypoint] for waypoint in trunk] for trunk in trunks],
    )


def _rows(bands: Sequence[int], wires: Sequence[Wire], spaced: Container[int]) -> list[int]:
    """Each vertex as high as it can be, and then moved down within its band where that shortens wires."""
    read, made = defaultdict(list), defaultdict(list)
    for wire in wires:
        made[wire.source].append(wire)
        for target in wire.targets:
            read[target].append(wire)
    rows = [0] * len(bands)
    last_row: dict[int, int] = {}
    top = 0
    for band, group in groupby(range(len(bands)), bands.__getitem__):
        top += band in spaced
        for vertex in group:
            rows[vertex] = max([top, *(rows[wire.source] + 1 for wire in read[vertex])])
            last_row[band] = max(last_row.get(band, 0), rows[vertex])
        top = last_row[band] + 1
    for vertex in reversed(range(len(bands))):
        shared = any(len(wire.targets) > 1 for wire in read[vertex])
        if made[vertex] and len(read[vertex]) < len(made[vertex]) + shared:
            first_reader = min(rows[target] for wire in made[vertex] for target in wire.targets)
            rows[vertex] = min(first_reader - 1, last_row[bands[vertex]])
    return rows


def _trunk_lengths(rows: Sequence[int], wires: Sequence[Wire]) -> list[int]:
    """Count each wire's waypoints. Past `MAX_WAYPOINTS` in all, the longest wires get none."""
    lengths = [max(rows[target] for target in wire.targets) - rows[wire.source] - 1 for wire in wires]
    total = 0
    for index in sorted(range(len(wires)), key=lengths.__getitem__):
        total += lengths[index]
        if total > MAX_WAYPOINTS:
            lengths[index] = 0
    return lengths


def _components(links: Sequence[tuple[int, int]], vertices: int) -> list[dict[int, float]]:
    """The columns of each connected part."""
    layouts = from_edges(list(dict.fromkeys(links)), vertex_spacing=_SPACING, transpose=False, check_layout=False)
    parts = [{int(vertex): x / _SPACING for vertex, (x, _) in positions} for positions, *_ in layouts]
    linked = {vertex for link in links for vertex in link}
    return parts + [{vertex: 0.0} for vertex in range(vertices) if vertex not in linked]


def _side_by_side(parts: Sequence[Mapping[int, float]], rows: Sequence[int]) -> dict[int, float]:
    """The largest part first, and each of the others as far to the left as its rows allow."""
    columns: dict[int, float] = {}
    free: dict[int, float] = defaultdict(float)
    for part in sorted(parts, key=lambda part: (-len(part), min(part))):
        shift = max(free[rows[vertex]] - column for vertex, column in part.items())
        for vertex, column in part.items():
            columns[vertex] = round(column + shift, 2)
            free[rows[vertex]] = max(free[rows[vertex]], column + shift + 1)
    return columns
