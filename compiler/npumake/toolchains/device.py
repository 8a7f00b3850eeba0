"""What the compiler asks of a real chip's toolchain, and what that gives back."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from npumake.config.target import Target
from npumake.graph.interface import TensorType
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Graph
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.quantize.per_tensor.rules import PerTensorRules
from npumake.toolchains.interface import Runner, Toolchain


@dataclass(frozen=True)
class DeviceJob:
    """A whole model, ready for a vendor's compiler."""

    target: Target
    segments: Sequence[Graph | PerTensorGraph]
    """In the order they run. A plain graph stays in float, on the CPU."""
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]

    @property
    def bodies(self) -> list[PerTensorGraph]:
        return [each for each in self.segments if isinstance(each, PerTensorGraph)]


@dataclass(frozen=True)
class DevicePort:
    """A tensor as a deployed file takes or gives it."""

    name: str
    """The model's name for it, which the file has too."""
    dtype: str | None
    shape: list[int | None] | None
    layout: str | None = None
    """For a map of four axes: NCHW or NHWC."""
    permutation: list[int] | None = None
    """Where the file's axes are not the model's: the `numpy.transpose` that leads from the model's to the file's."""
    scale: float | None = None
    zero_point: int | None = None
    """For integers that stand for real numbers: real = (integer - zero_point) * scale."""


@dataclass(frozen=True)
class DeviceStep:
    """One file that an application runs. model.json lists these in order, as its segments."""

    device: str
    """cpu or npu."""
    runtime: str
    """What loads `file` on the device."""
    file: str
    inputs: list[DevicePort]
    outputs: list[DevicePort]
    portable_file: str | None = None
    """The same before the vendor's compiler had it, which runs without the chip."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the runtime must be told."""


@dataclass(frozen=True)
class VendorEstimate:
    """A vendor's own figures for the NPU's part. None stands for one that it does not give."""

    cycles: int | None = None
    latency_ms: float | None = None
    sram_bytes: int | None = None
    """The most on-chip memory that is in use at once."""
    dram_traffic_bytes: int | None = None

    @classmethod
    def of_all(cls, estimates: Sequence["VendorEstimate"]) -> "VendorEstimate":
        """The estimate for segments that run in turn."""
        columns = {name: [getattr(each, name) for each in estimates] for name in vars(estimates[0])}
        known = {name: values for name, values in columns.items() if None not in values}
        return cls(**{name: max(values) if name == "sram_bytes" else sum(values) for name, values in known.items()})


@dataclass(frozen=True)
class Deployment:
    """What a toolchain made. All of it must follow from the job alone: no time, path or chance may show in it."""

    files: Mapping[str, bytes]
    """By their names in deploy/."""
    steps: Sequence[DeviceStep]
    accounts: Mapping[str, LayerAccount]
    """By the source's name for it: where and in what type the vendor's compiler put each node of the body."""
    estimate: VendorEstimate = VendorEstimate()


def numbered(file: str, index: int) -> str:
    """The name of a file for the NPU segment at `index`: model.tflite, model_2.tflite and so on."""
    stem, suffix = file.split(".")
    return f"{stem}_{index + 1}.{suffix}" if index else file


@dataclass(frozen=True)
class ProgramFiles:
    """A real chip's program, as a package holds it: the deployed files, and the names of the NPU segment's ports."""

    files: Mapping[str, bytes]
    inputs: list[str]
    outputs: list[str]
    index: int = 0
    """The segment's place among the NPU's."""


class RunnerName(StrEnum):
    """What eval.json calls each way to run a package."""

    SIMULATOR = "npumake's simulator"
    ONNXRUNTIME = "onnxruntime"
    LITERT = "LiteRT's reference kernels"
    QNN = "Qualcomm's HTP emulation"
    RKNN = "Rockchip's simulator"


@dataclass(frozen=True)
class Emulation:
    """A vendor's runner that is nearer to the chip than the toolchain's usual one, but too slow for every sample."""

    name: RunnerName
    runner: Runner
    macs: float
    """How many multiply-accumulates an evaluation may spend in it. A count keeps eval.json the same in every run."""


class DeviceToolchain(Toolchain[DeviceJob, Deployment]):
    """A vendor's way to a real chip. Its folder also has `installation.py`, whose `versions()` loads no library."""

    runner_name: RunnerName

    @abstractmethod
    def per_tensor_rules(self, target: Target) -> PerTensorRules: ...

    @abstractmethod
    def runner(self, program: ProgramFiles, target: Target, threads: int) -> Runner:
        """What runs the NPU segment out of the deployed files, from `program.inputs` to `program.outputs`."""

    def emulation(self, program: ProgramFiles, target: Target) -> Emulation | None:
        return None

    def cycle_estimator(self, target: Target) -> Callable[[PerTensorGraph], int | None] | None:
        """The vendor's estimate, if it has one. It holds the default's wide layers to their share of the time."""
        return None
