"""Chooses samples that represent their data.

Everything here is one ordering, of which every beginning is a fair choice. So a larger count keeps what a smaller
one chose. The ordering follows from names alone, and a new item changes it only nearby, so most of a choice also
survives when data are added.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from pathlib import PurePath
from typing import TypeVar

T = TypeVar("T")
Groups = tuple[PurePath, ...]
"""The groups that an item is in, the outermost first. Only the last part of each path bears on the order."""


def representative(items: Sequence[T], count: int) -> list[T]:
    """Pick `count` items from all over the list, and return them in the list's order."""
    return [items[place] for place in sorted(islice(spread_order(range(len(items))), count))]


def keep_chosen(items: Sequence[T], chosen: Iterable[int]) -> tuple[list[T], list[int]]:
    """Return the items at the `chosen` positions, in the list's order, and `chosen` as positions among those."""
    order = list(chosen)
    kept = {place: number for number, place in enumerate(sorted(order))}
    return [items[place] for place in kept], [kept[place] for place in order]


def spread_order(names: Iterable[object]) -> Iterator[int]:
    """Yield every position of a list once, each from the middle of the longest stretch that has none yet.

    Within the middle of a stretch, the name with the lowest hash wins. Exact midpoints would all move when one item
    is added, and would keep hitting one class of a list whose classes take turns.
    """
    hashes = [blake2b(str(name).encode(errors="surrogatepass"), digest_size=8).digest() for name in names]
    stretches = [(-len(hashes), 0, len(hashes))] if hashes else []
    while stretches:
        _, start, stop = heapq.heappop(stretches)
        margin = (stop - start) // 4
        yield (place := min(range(start + margin, stop - margin), key=hashes.__getitem__))
        for first, end in ((start, place), (place + 1, stop)):
            if first < end:
                heapq.heappush(stretches, (first - end, first, end))


def grouped_order(names: Sequence[str], groups: Sequence[Groups]) -> Iterator[int]:
    """Yield every position once: one from each group first, and then from each in proportion to its size."""

    def order(places: list[int], depth: int) -> Iterator[int]:
        members: dict[PurePath | None, list[int]] = defaultdict(list)
        for place in places:
            members[groups[place][depth] if depth < len(groups[place]) else None].append(place)
        keys = list(members)
        if keys == [None]:
            return (places[n] for n in spread_order(names[place] for place in places))
        turns = (members[keys[n]] for n in spread_order(key.name if key else "" for key in keys))
        return interleaved((order(each, depth + 1), len(each)) for each in turns)

    return order(list(range(len(names))), 0)


def interleaved(orders: Iterable[tuple[Iterable[T], int]]) -> Iterator[T]:
    """Merge orderings, each given with its length: the first of each, and then the rest at proportional rates."""

    def timed(order: Iterable[T], length: int) -> Iterator[tuple[float, T]]:
        return ((number / length, item) for number, item in enumerate(order))

    return (item for _, item in heapq.merge(*(timed(*each) for each in orders), key=lambda each: each[0]))
