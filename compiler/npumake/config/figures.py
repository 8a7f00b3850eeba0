"""The figures of one package, in the JSON form that the store, `report.json` and the gates share."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Final, NotRequired, TypedDict

LOWEST_OUTPUT: Final = "lowest_output_sqnr_db"
"""The figure that the default SQNR gate reads. Unlike `min_sqnr_db`, it leaves out the slices of outputs."""

SOURCED = ("cycles", "latency_ms", "npu_latency_ms", "dram_traffic_bytes", "sram_bytes")
"""The figures of time and memory, each of which says where it comes from."""


class FigureSource(StrEnum):
    """Where a figure of time or memory comes from."""

    MEASURED = "measured"
    VENDOR = "vendor"
    """The vendor's estimate."""
    PARTIAL = "partial"
    """The vendor's estimate, which leaves out operators that fell to the CPU."""
    MODEL = "model"
    """npumake's own model of the machine."""
    VENDOR_AND_MODEL = "vendor+model"
    """The vendor's estimate for the NPU, and npumake's model for the host."""
    UNKNOWN = "unknown"


def sources_of(figures: Mapping[str, object], source: FigureSource) -> dict[str, FigureSource]:
    """`source` for each figure of time or memory that is known."""
    return {name: FigureSource.UNKNOWN if figures.get(name) is None else source for name in SOURCED}


class ScoreFigures(TypedDict):
    quantized: float
    drop: float
    drop_interval: NotRequired[Sequence[float] | None]
    quantized_interval: NotRequired[Sequence[float] | None]
    float: float


class MetricFigures(ScoreFigures):
    """The score that gates check, and all the scores of its metric."""

    name: str
    scores: dict[str, ScoreFigures]
    reading: str
    labelled: NotRequired[bool]
    """False for a score against the float model's answers."""


SKETCH_BUCKETS = 16
SKETCH_VIEWS = 4
"""Two of the whole tensor. Of amounts, the other two are by the channels of its first and of its last axis."""


class TensorSketch(TypedDict):
    name: str
    shape: list[int]
    are_choices: bool
    """Whether it holds class numbers or the like, and not amounts."""
    sums: str
    """Base64 of little-endian float32: for each sample, `SKETCH_VIEWS` views of `SKETCH_BUCKETS` sums."""


class SketchFigures(TypedDict):
    samples: list[str]
    """Digests of their contents."""
    tensors: list[TensorSketch]


class SampleFigures(TypedDict):
    name: str
    index: int
    sqnr_db: float


class TensorFigures(TypedDict):
    name: str
    shape: list[int | None] | None


class VendorPackageFigures(TypedDict):
    version: str
    bytes: int
    opaque: bool


class PackageFigures(TypedDict, total=False):
    """A key is absent if its stage has not run, and None if the stage ran but could not work the figure out."""

    # From the partition report, and again from the package.
    npu_mac_share: float | None
    unknown_reason: str | None
    boundary: dict[str, list[TensorFigures]]
    # From the package.
    macs: int | None
    int8_mac_share: float
    cycles: int | None
    roofline_cycles: int | None
    latency_ms: float | None
    npu_latency_ms: float | None
    dram_traffic_bytes: int | None
    sram_bytes: int | None
    sources: dict[str, FigureSource]
    bytes: int
    device_bytes: int
    float_layers: int
    # From the measurement on this machine, which also replaces the latency and its source.
    memory_bytes: int
    # From the evaluation. Without one, the check on calibration samples gives the first.
    lowest_output_sqnr_db: float
    runner: str
    sqnr_db: float
    min_sqnr_db: float
    median_sqnr_db: float | None
    samples: int
    metric: MetricFigures | None
    against_float: MetricFigures | None
    metric_error: str | None
    sketch: SketchFigures | None
    worst_samples: list[SampleFigures]
    # From the hand-over to the vendor's compiler.
    vendor: VendorPackageFigures


def source_of(name: str, figures: PackageFigures) -> FigureSource:
    """Where a figure comes from. Those without a stated source, as in version 0.1's reports, are npumake's own."""
    return FigureSource(figures.get("sources", {}).get(name, FigureSource.MODEL))
