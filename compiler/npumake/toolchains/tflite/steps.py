"""Puts a file's operators in order, and makes the last changes that depend on who reads what."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from npumake.toolchains.tflite.tensors import Stored, sizes

_FUSED_AS = {"RELU": 1, "RELU6": 3}
_CAN_FUSE = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")
_IN_PLACE = ("ADD", "MUL", "SOFTMAX", "SUB")
"""The operators whose result LiteRT may write over an operand."""


@dataclass(frozen=True)
class TfliteStep:
    """One operator of the file."""

    result: Stored
    operator: Stored
    """Gives the kind, inputs and options. It is not `result` where an activation is fused into it."""
    source: str
    """The node of the imported model that it serves."""


def needed_steps(sources: Mapping[Stored, str], outputs: Iterable[Stored]) -> list[TfliteStep]:
    """The operators that the outputs need, with each Relu inside the operator before it where it can be."""
    readers: Counter[object] = Counter(list(outputs))
    for result in reversed(list(sources)):
        readers.update(result.inputs if readers[result] else ())
    steps: dict[Stored, TfliteStep] = {}
    for result in (each for each in sources if readers[each]):
        before = result.inputs[0]
        if result.op in _FUSED_AS and isinstance(before, Stored) and before.op in _CAN_FUSE and readers[before] == 1:
            options = {**before.options, "fusedActivationFunction": _FUSED_AS[result.op]}
            steps[result] = TfliteStep(result, replace(before, options=options), steps.pop(before).source)
        else:
            steps[result] = TfliteStep(result, result, sources[result])
    return list(_guarded(steps, readers))


def _guarded(steps: Mapping[Stored, TfliteStep], readers: Counter[object]) -> Iterator[TfliteStep]:
    """Copies a tensor before it is reshaped, where LiteRT would overwrite it while others still need it.

    Its planner counts the readers of an operand and of the first tensor in that memory, but not of those between.
    """
    overwritten = {x for step in steps.values() if step.operator.op in _IN_PLACE for x in step.operator.inputs}
    shared = {result for result, step in steps.items() if step.operator.op in _IN_PLACE and readers[result] > 1}
    for result, step in steps.items():
        source, *others = step.operator.inputs
        if result.op == "RESHAPE" and result in overwritten and isinstance(source, Stored) and source in shared:
            copy = source.then("SLICE", sizes([0] * len(source.shape)), sizes(source.shape))
            yield TfliteStep(copy, copy, step.source)
            yield replace(step, operator=replace(result, inputs=(copy, *others)))
        else:
            yield step
