"""The figures that are compared with a baseline: where each comes from, which way is worse, and how it is written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npumake.config.data import PERPLEXITY, WER
from npumake.config.figures import FigureSource, MetricFigures, PackageFigures, source_of
from npumake.report.console import share_text, size_text


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    source: str
    """Its name among a package's figures."""
    read: Callable[[Any], float | None]
    text: Callable[[float], str]
    change_unit: str
    """Of a change and of its tolerance. With "%" they are relative to the baseline."""
    lower_is_better: bool = False
    taken_from: tuple[FigureSource, ...] = (FigureSource.MODEL, FigureSource.VENDOR, FigureSource.VENDOR_AND_MODEL)
    """A value from any other source counts as unknown."""

    @property
    def is_judged(self) -> bool:
        """Whether a change is a finding. A timing moves with the machine's load, so it is only shown."""
        return FigureSource.MEASURED not in self.taken_from

    def change(self, before: float, now: float) -> float:
        """Rounded, so that a change of exactly the tolerance is within it."""
        return round(100 * (now - before) / (before or 1) if self.change_unit == "%" else now - before, 9)

    def loss(self, before: float, now: float) -> float:
        return self.change(before, now) * (1 if self.lower_is_better else -1)

    def amount_text(self, amount: float, sign: str = "") -> str:
        digits = f"{amount:{sign}.2g}" if abs(amount) < 1 else f"{round(amount, 2 if abs(amount) < 10 else 1):{sign}g}"
        return f"{digits}%" if self.change_unit == "%" else f"{digits} {self.change_unit}"

    def change_text(self, before: float, now: float) -> str:
        return self.amount_text(self.change(before, now), "+")


def _percent(share: Any) -> float:
    return 100 * float(share)


def _accuracy(metric: MetricFigures) -> float | None:
    return None if metric["name"] in (PERPLEXITY, WER) else float(metric["quantized"])


def _perplexity(metric: MetricFigures) -> float | None:
    return float(metric["quantized"]) if metric["name"] == PERPLEXITY else None


def _wer(metric: MetricFigures) -> float | None:
    return float(metric["quantized"]) if metric["name"] == WER else None


def _size(size: float) -> str:
    return size_text(int(size))


_MEASURED = (FigureSource.MEASURED,)
FIGURES = {
    figure.key: figure
    for figure in (
        Figure("accuracy", "accuracy", "metric", _accuracy, "{:.2f}".format, "points"),
        Figure("perplexity", "perplexity", "metric", _perplexity, "{:.2f}".format, "%", lower_is_better=True),
        Figure("wer", "word error rate", "metric", _wer, "{:.2f}".format, "points", lower_is_better=True),
        Figure("sqnr", "SQNR", "sqnr_db", float, "{:.1f} dB".format, "dB"),
        Figure("worst_sqnr", "worst SQNR", "min_sqnr_db", float, "{:.1f} dB".format, "dB"),
        Figure("latency", "est. latency", "latency_ms", float, "{:.4g} ms".format, "%", lower_is_better=True),
        Figure("npu_latency", "est. NPU time", "npu_latency_ms", float, "{:.4g} ms".format, "%", lower_is_better=True),
        Figure("timing", "measured latency", "latency_ms", float, "{:.4g} ms".format, "%", True, _MEASURED),
        Figure("npu_share", "NPU share", "npu_mac_share", _percent, lambda share: share_text(share / 100), "points"),
        Figure("size", "size", "bytes", float, _size, "%", lower_is_better=True),
        # npumake's own code spreads over whatever SRAM the chip has, so more of it is no loss.
        Figure("sram", "on-chip memory", "sram_bytes", float, _size, "%", True, (FigureSource.VENDOR,)),
    )
}


def values_of(figures: PackageFigures) -> dict[str, float]:
    """The values that a package's stages have measured, by the figure's key."""
    taken = (each for each in FIGURES.values() if source_of(each.source, figures) in each.taken_from)
    read = {each.key: each.read(value) for each in taken if (value := figures.get(each.source)) is not None}
    return {key: value for key, value in read.items() if value is not None}
