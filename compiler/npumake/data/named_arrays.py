"""Matches the arrays in a sample file to a model's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from npumake.data.array_files import UNNAMED
from npumake.data.arrays import Input
from npumake.errors import NpumakeError, listing, warn
from npumake.graph.any_length import AnyLength
from npumake.graph.feedback import feedback_of, feedback_remedy
from npumake.graph.interface import fixed_inputs
from npumake.graph.model import Graph
from npumake.numerics import Array


class ArrayNames:
    def __init__(self, graph: Graph, inputs: Sequence[Input]) -> None:
        """`inputs` are those that samples give, which leaves out any that are fed back."""
        self._graph, self._inputs, self._any_length = graph, inputs, AnyLength.of(graph.metadata)
        self._fixed, self._feedback = fixed_inputs(graph), feedback_of(graph)

    def only_input(self) -> Input:
        """The input that a photo or an unnamed array is for."""
        if len(self._inputs) != 1:
            names = [each.name for each in self._inputs]
            quoted = listing(f'"{name}"' for name in names)
            raise NpumakeError(
                f"gives one input, but the model has {len(names)}: {quoted}\n"
                f"  save each sample as a .npz file with an array for each name{self._as_state(names[1:])}"
            )
        return self._inputs[0]

    def by_input(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Give each input its array. For a model that takes any length, that is filled up to the compiled one."""
        is_unnamed = list(arrays) in ([UNNAMED], ["arr_0"])
        if (lengths := self._any_length) and not (is_unnamed and len(self._inputs) > 2):
            arrays = _filled(lengths, dict(zip(lengths.inputs, arrays.values(), strict=True)) if is_unnamed else arrays)
        elif is_unnamed:
            return {self.only_input().name: next(iter(arrays.values()))}
        if missing := [each.name for each in self._inputs if each.name not in arrays]:
            quoted = listing(f'"{name}"' for name in missing)
            raise NpumakeError(
                f"has no array for the input {quoted}; it holds {listing(arrays) or 'nothing'}\n"
                f"  name the arrays after the inputs:  numpy.savez(file, **{{name: array}}){self._as_state(missing)}"
            )
        if held := [f'"{each.input}"' for each in self._feedback if each.input in arrays]:
            raise NpumakeError(
                f"holds the state {listing(held)}, which starts as zeros and is then fed from the model's output\n"
                "  save each sequence as one file without it, with the steps along the first axis"
            )
        for name in self._fixed.keys() & arrays.keys():
            stored, fixed = np.ravel(arrays[name]), np.ravel(self._fixed[name])
            if (
                stored.size % fixed.size
                or stored.dtype.kind not in "fiub"
                or not np.allclose(stored.reshape(-1, fixed.size), fixed)
            ):
                raise NpumakeError(f'gives "{name}" another value than its fixed {self._fixed[name]}\n  remove it')
        return {each.name: arrays[each.name] for each in self._inputs}

    def _as_state(self, names: Sequence[str]) -> str:
        """Suggest feeding back the first of these inputs that an output fits."""
        remedies = (feedback_remedy(self._graph, self._graph.tensors[name]) for name in names)
        return next(filter(None, remedies), "") if len(self._inputs) > 1 else ""


def _filled(lengths: AnyLength, arrays: Mapping[str, Array]) -> dict[str, Array]:
    if lengths.count(arrays) > lengths.length:
        warn(f"samples are cut to the {lengths.length} tokens that the package takes")
    return lengths.filled(arrays)
