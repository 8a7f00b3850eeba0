"""A finished build in the terminal: what went wrong, and the closing table."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.cells import cell_len

from npumake.config.data import PERPLEXITY
from npumake.config.figures import LOWEST_OUTPUT, MetricFigures, PackageFigures
from npumake.report import console as terminal
from npumake.report.records import VENDOR_NOTE, BuildReport, PackageRecord, StepRecord

STYLES = {"built": "green", "cached": "dim", "failed": "bold red", "skipped": "yellow"}
_HEADERS = ("model", "target", "NPU share", "accuracy (float)", "SQNR", "est. latency", "size", "status")
_SHORTER = {"NPU share": "NPU", "est. latency": "est. time"}
_NUMERIC = range(2, 7)
_MODELS_WITH_SAMPLES = 3


def label(model: str, target: str | None, stage: str) -> str:
    return f"{model}/{target} {stage}" if target else f"{model} {stage}"


def print_build(report: BuildReport) -> None:
    _print_once(report.steps, errors=False)
    _print_once(report.steps, errors=True)
    _print_table(report.packages)
    if any("vendor" in package.figures for package in report.packages):
        terminal.print_line(f"{VENDOR_NOTE}.")
    _print_worst_samples(report.packages)
    _print_notes(report.packages)
    counts = Counter(step.status for step in report.steps)
    done = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    terminal.print_line(f"{len(report.steps)} steps: {done}. The report is build/report.json")


def _print_table(packages: Sequence[PackageRecord]) -> None:
    """Where it is narrow, each model's name gets a line of its own, so that no name or figure is broken."""
    rows = [[*_HEADERS], *map(_row, packages)]
    if narrow := sum(width + 2 for width in _widths(rows)) > terminal.console().width:
        rows[0] = [_SHORTER.get(header, header) for header in _HEADERS]
    widths, lines, model = _widths(rows), [("", "", "")], _HEADERS[0]
    for row, style in zip(rows, ["", *(STYLES[package.status] for package in packages)], strict=True):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[i] + cell if i in _NUMERIC else cell + gaps[i] for i, cell in enumerate(row[:-1])]
        if narrow and row[0] != model:
            lines.append(("", model := row[0], "bold"))
        text = " " + "  ".join([*cells[narrow:], ""])
        lines.append((text, row[-1], style) if style else ("", text + row[-1], "bold"))
    terminal.print_lines([*lines, ("", "", "")])


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _print_once(steps: Sequence[StepRecord], errors: bool) -> None:
    """A message that is the same for several targets is printed once."""
    targets: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for step in steps:
        for message in [step.reason] * (step.status == "failed") if errors else step.warnings:
            targets[step.model, step.stage, message].append(step.target or "")
    for (model, stage, message), names in targets.items():
        (terminal.print_error if errors else terminal.print_warning)(
            f"{label(model, ','.join(names), stage)}: {message}"
        )


def _row(package: PackageRecord) -> list[str]:
    figures, metric = package.figures, package.figures.get("metric")
    cells = [
        package.model,
        package.target or "-",
        terminal.share_text(figures["npu_mac_share"]) if "npu_mac_share" in figures else "-",
        _metric(metric) if metric else "-",
        _sqnr(figures),
        _latency(figures) if "latency_ms" in figures else "-",
        terminal.size_text(figures["bytes"]) if "bytes" in figures else "-",
    ]
    return [*map(terminal.printable, cells), package.status]


def _latency(figures: PackageFigures) -> str:
    """The whole model's, and the NPU's part where the CPU has one too."""
    whole, npu = figures["latency_ms"], figures.get("npu_latency_ms")
    text = "unknown" if whole is None else f"{whole:.3f} ms"
    return text if npu is None or text == f"{npu:.3f} ms" else f"{text} ({npu:.3f})"


def _print_worst_samples(packages: Sequence[PackageRecord]) -> None:
    """Name the worst samples of the few models whose worst is lowest, each on its worst target."""
    measured = [each for each in packages if each.figures.get("worst_samples")]
    by_model: dict[str, PackageRecord] = {}
    for package in sorted(measured, key=lambda each: each.figures["worst_samples"][0]["sqnr_db"]):
        by_model.setdefault(package.model, package)
    for package in [*by_model.values()][:_MODELS_WITH_SAMPLES]:
        terminal.print_line(f"Worst samples of {package.model}/{package.target}: {samples_text(package.figures)}")
    if (more := len(by_model) - _MODELS_WITH_SAMPLES) > 0:
        terminal.print_line(f"The worst samples of {more} more model(s) are in their eval.json.", "dim")


def samples_text(figures: PackageFigures, most: int | None = None) -> str:
    """The worst samples with their SQNR, and the median of all samples."""
    named = ", ".join(f"{each['name']} {each['sqnr_db']:.1f} dB" for each in figures["worst_samples"][:most])
    return f"{named} (median {figures['median_sqnr_db']:.1f} dB)"


def _print_notes(packages: Sequence[PackageRecord]) -> None:
    """Say what the latencies assume, and why any figure is unknown."""
    if any((each.figures.get("latency_ms") or 0) > each.figures.get("npu_latency_ms", 0) for each in packages):
        terminal.print_line(
            "Latency is for the whole model on an assumed host, with the NPU's part in brackets.", "dim"
        )
    for model, reason in dict.fromkeys((each.model, each.figures.get("unknown_reason")) for each in packages):
        if reason:
            terminal.print_line(f"{model} has unknown figures: {reason}", "dim")


def _metric(metric: MetricFigures) -> str:
    digits = 2 if metric["name"] == PERPLEXITY else 1
    return f"{metric['name']} {metric['quantized']:.{digits}f} ({metric['float']:.{digits}f})"


def _sqnr(figures: PackageFigures) -> str:
    """The first output's, and the worst output's or slice's where that is clearly lower."""
    if "sqnr_db" not in figures:
        return f"{figures[LOWEST_OUTPUT]:.1f} dB (calibration)" if LOWEST_OUTPUT in figures else "-"
    first, worst = figures["sqnr_db"], figures["min_sqnr_db"]
    return f"{first:.1f} dB" + (f" (worst {worst:.1f})" if worst < first - 1 else "")
