"""Which slots must share a scale, and which must share a bit width."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from npumake.lowering.network.layers import Kind, Layer, Network, Operand, Value, grids_of
from npumake.lowering.network.view import Buffer
from npumake.numerics import Array


@dataclass(frozen=True)
class Ties:
    """The sets of slots that share a scale or a width. Each array has the number of every slot's set, from 0."""

    group: Array
    """Slots of a group have one scale and zero point."""
    family: Array
    """Slots of a family have one bit width. A family is made of whole groups, whole tensors and whole buffers."""
    buffer_family: dict[Buffer, int]


def ties_of(network: Network, channel_scales: bool) -> Ties:
    tensors = [np.array(origin.slots)[:, None] for origin in network.origins]
    given = grids_of(network.origins)[2] > 0
    columns = [tied for layer in network.layers for tied in _tied_columns(layer, given)]
    held: dict[Buffer, list[Array]] = defaultdict(list)
    stored: list[Value | Operand] = [*network.inputs.values(), *network.outputs.values()]
    stored += [constant.value for constant in network.constants]
    stored += [operand for layer in network.layers for operand in layer.operands()]
    for each in stored:
        held[each.view.buffer].append(each.slots.reshape(-1))
    buffers = [np.unique(np.concatenate(slots))[:, None] for slots in held.values()]
    family = components(network.slot_count, columns + tensors + buffers)
    uniform = [
        slots
        for slots, origin in zip(tensors, network.origins, strict=True)
        if (origin.encoding.axis is None if origin.encoding else not channel_scales)
    ]
    group = components(network.slot_count, columns + uniform)
    return Ties(group, family, {buffer: int(family[slots[0][0]]) for buffer, slots in held.items()})


def _tied_columns(layer: Layer, given: Array) -> Iterator[Array]:
    """Tables whose columns are slots that the layer needs on one scale. `given` marks those that the source fixes."""
    kernel = layer.kernel
    yield from (operand.slots for operand in layer.operands() if len(operand.slots) > 1)
    if kernel.other and kernel.kind in (Kind.MAXIMUM, Kind.MINIMUM):
        yield np.stack([kernel.x.slots[0], kernel.other.slots[0]])
    if kernel.filters and kernel.filters.steps is not None and not given[kernel.x.slots].any():
        yield kernel.x.slots[0][:, None]  # Scales by channel would be folded into the source's integer weights.
    plain = layer.addend is None and layer.activation.is_identity and (layer.gain == 1).all()
    is_free = not (given[kernel.x.slots].any() or given[layer.y.slots].any())
    if kernel.kind == Kind.MAXPOOL and plain and is_free and not layer.bias.any():  # It then rounds nothing.
        yield np.stack([kernel.x.slots[0], layer.y.slots[0]])


def components(count: int, tables: Iterable[Array]) -> Array:
    """Numbers the sets that result from joining the slots in each column of each table."""
    pairs = [np.stack([np.broadcast_to(table[0], table.shape), table]).reshape(2, -1) for table in tables]
    first, second = np.concatenate([np.zeros((2, 0), int), *pairs], axis=1)
    root = np.arange(count)
    while (root[first] != root[second]).any():
        ends = root[first], root[second]
        np.minimum.at(root, np.maximum(*ends), np.minimum(*ends))
        while (root[root] != root).any():
            root = root[root]
    return np.unique(root, return_inverse=True)[1]
