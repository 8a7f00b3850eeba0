"""What a real chip's package adds to a summary: its files, the vendor's estimate, and each layer's precision."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from npumake.config.figures import FigureSource
from npumake.errors import listing
from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.package.contents import Figures
from npumake.report.console import latency_text, size_text

MAX_LAYERS_NAMED = 8


def precision_lines(layers: Mapping[str, tuple[Device, str]]) -> Iterator[str]:
    """A line for each device and precision among the layers, which names all but the int8 ones on the NPU."""
    groups: dict[tuple[Device, str], list[str]] = defaultdict(list)
    for name, where in layers.items():
        groups[where].append(f'"{name}"')
    for (device, precision), names in sorted(groups.items(), key=lambda group: -len(group[1])):
        named = "" if (device, precision) == (Device.NPU, "int8") else f": {listing(names, MAX_LAYERS_NAMED)}"
        yield f"{len(names):,} in {precision}{', fallen to the CPU' * (device == Device.CPU)}{named}"


def device_rows(
    figures: Figures, layers: Mapping[str, LayerAccount], files: Mapping[str, int], is_measurable: bool
) -> Iterator[tuple[str, str]]:
    yield from (("layers", line) for line in precision_lines({n: (a.device, a.precision) for n, a in layers.items()}))
    whose = "the vendor's" + ", and partial" * (FigureSource.PARTIAL in figures.sources.values())
    if figures.npu_latency_ms is not None:
        cycles = "" if figures.cycles is None else f"; {figures.cycles:,} cycles"
        yield "estimate", f"{whose}: {latency_text(figures.latency_ms, figures.npu_latency_ms)}{cycles}"
    elif is_measurable:
        yield "latency", "is not in the package:  npumake build  measures it, and writes measured.json"
    else:
        yield "latency", "unknown: the vendor's tools give no estimate"
    yield "on-chip", "unknown" if figures.sram_bytes is None else f"{whose}: {size_text(figures.sram_bytes)} of SRAM"
    yield "deploy/", ", ".join(f"{name} ({size_text(size)})" for name, size in files.items())
