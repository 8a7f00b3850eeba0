"""The terms that the MBLT and the MXQ share: entry points, the devices of their segments, and declared state."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

MAIN, PREFILL, DECODE, ENCODE = "main", "prefill", "decode", "encode"
"""The entry point of a model that has only one, a language model's two, and that of any encoder before those."""


class Device(StrEnum):
    CPU = "cpu"
    NPU = "npu"


class SegmentKind(StrEnum):
    """A segment's device and, for the CPU, its place among the NPU segments."""

    CPU_HEAD = "cpu_head"
    NPU_BODY = "npu_body"
    CPU_MIDDLE = "cpu_middle"
    CPU_TAIL = "cpu_tail"


def segment_kinds(devices: Sequence[Device]) -> list[SegmentKind]:
    """The kind of each segment of an entry point, from their devices in order."""

    def kind(index: int) -> SegmentKind:
        if devices[index] == Device.NPU:
            return SegmentKind.NPU_BODY
        if Device.NPU not in devices[:index]:
            return SegmentKind.CPU_HEAD
        return SegmentKind.CPU_MIDDLE if Device.NPU in devices[index:] else SegmentKind.CPU_TAIL

    return [kind(index) for index in range(len(devices))]


def segment_names(kinds: Sequence[SegmentKind]) -> list[str]:
    """Name each segment after its kind, and number the repeats: npu_body, cpu_middle, npu_body_2."""
    seen, names = Counter[SegmentKind](), []
    for kind in kinds:
        seen[kind] += 1
        names.append(f"{kind}_{seen[kind]}" if seen[kind] > 1 else kind.value)
    return names


@dataclass(frozen=True)
class Feedback:
    """State that the runtime carries: `input` takes the last call's `output`, and zeros at first."""

    input: str
    output: str
    kind: str = field(default="feedback", init=False)


@dataclass(frozen=True)
class KvCache:
    """State that stays in the NPU's memory, where every entry point that has these `inputs` reads and extends it."""

    inputs: list[str]
    axis: int
    """The one along which tokens lie."""
    length: int
    encoded: list[str] = field(default_factory=list)
    """Further inputs that stay there unchanged: those that the encoder gives, once for each text."""
    kind: str = field(default="kv_cache", init=False)


DeclaredState = Feedback | KvCache


def state_from(fields: Mapping[str, Any]) -> DeclaredState:
    """Read one item of a file's `state`."""
    record = {each.kind: each for each in (Feedback, KvCache)}[fields["kind"]]
    state: DeclaredState = record(**{name: value for name, value in fields.items() if name != "kind"})
    return state
