"""A finished build in the terminal: what went wrong, and the closing table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from npumake.config.data import PERPLEXITY, WER
from npumake.config.figures import LOWEST_OUTPUT, FigureSource, MetricFigures, PackageFigures, source_of
from npumake.report import console as terminal
from npumake.report.records import VENDOR_NOTE, BuildReport, PackageRecord, StepRecord

STYLES = {"built": "green", "cached": "dim", "failed": "bold red", "skipped": "yellow"}
_HEADERS = ("model", "target", "NPU share", "accuracy (float)", "SQNR", "est. latency", "size", "status")
_WITH_REAL_CHIPS = (*_HEADERS[:5], "latency", "from", "SRAM", *_HEADERS[-2:])
_SOURCES = {
    FigureSource.MEASURED: "measured",
    FigureSource.VENDOR: "vendor",
    FigureSource.VENDOR_AND_MODEL: "vendor",
    FigureSource.PARTIAL: "partial",
    FigureSource.MODEL: "our model",
    FigureSource.UNKNOWN: "-",
}
_SHORTER = {"NPU share": "NPU", "est. latency": "est. time"}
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
    headers = _WITH_REAL_CHIPS if _has_real_chips(packages) else _HEADERS
    rows = [[*headers], *([cells[header] for header in headers] for cells in map(_cells, packages))]
    if narrow := sum(width + 2 for width in _widths(rows)) > terminal.console().width:
        rows[0] = [_SHORTER.get(header, header) for header in headers]
    widths, lines, model = _widths(rows), [("", "", "")], _HEADERS[0]
    for row, style in zip(rows, ["", *(STYLES[package.status] for package in packages)], strict=True):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[i] + cell if i > 1 else cell + gaps[i] for i, cell in enumerate(row[:-1])]
        if narrow and row[0] != model:
            lines.append(("", model := row[0], "bold"))
        text = " " + "  ".join([*cells[narrow:], ""])
        lines.append((text, row[-1], style) if style else ("", text + row[-1], "bold"))
    terminal.print_lines([*lines, ("", "", "")])


def _has_real_chips(packages: Sequence[PackageRecord]) -> bool:
    return any("device_bytes" in each.figures for each in packages)


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _print_once(steps: Sequence[StepRecord], errors: bool) -> None:
    """A message that is the same for several targets or stages is printed once."""
    targets: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    stages: dict[tuple[str, str | None, str], str] = {}
    for step in steps:
        for message in [step.reason] * (step.status == "failed") if errors else step.warnings:
            if stages.setdefault((step.model, step.target, message), step.stage) == step.stage:
                targets[step.model, step.stage, message].append(step.target or "")
    for (model, stage, message), names in targets.items():
        (terminal.print_error if errors else terminal.print_warning)(
            f"{label(model, ','.join(names), stage)}: {message}"
        )


def _cells(package: PackageRecord) -> dict[str, str]:
    """What the package's row can show, by header."""
    figures, metric = package.figures, package.figures.get("metric") or package.figures.get("against_float")
    size, latency = figures.get("device_bytes", figures.get("bytes")), _latency(figures)
    timed = "npu_latency_ms" if figures.get("latency_ms") is None else "latency_ms"
    cells = {
        "model": package.model,
        "target": package.target or "-",
        "NPU share": terminal.share_text(figures["npu_mac_share"]) if "npu_mac_share" in figures else "-",
        "accuracy (float)": _metric(metric) if metric else "failed" if figures.get("metric_error") else "-",
        "SQNR": _sqnr(figures),
        "est. latency": latency,
        "latency": latency,
        "from": _SOURCES[source_of(timed, figures)] if timed in figures else "-",
        "SRAM": _sram(figures),
        "size": "-" if size is None else terminal.size_text(size),
        "status": package.status,
    }
    return {header: terminal.printable(cell) for header, cell in cells.items()}


def _sram(figures: PackageFigures) -> str:
    if (size := figures.get("sram_bytes")) is None:
        return "unknown" if "sram_bytes" in figures else "-"
    return terminal.size_text(size) + " (partial)" * (source_of("sram_bytes", figures) == FigureSource.PARTIAL)


def _latency(figures: PackageFigures) -> str:
    """The whole model's, and the NPU's part where the CPU has one too."""
    if "latency_ms" not in figures:
        return "-"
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
    timed = ((each.figures.get("latency_ms"), each.figures.get("npu_latency_ms")) for each in packages)
    if any(whole and npu is not None and whole > npu for whole, npu in timed):
        terminal.print_line(
            "Latency is for the whole model on an assumed host, with the NPU's part in brackets.", "dim"
        )
    if _has_real_chips(packages):
        terminal.print_line("A real chip's size is that of the files that it loads. Nothing was run on an NPU.", "dim")
    for each in packages:
        if remarks := "; ".join(_remarks(each.figures)):
            terminal.print_line(f"{each.model}/{each.target}: {remarks}", "dim")
    for model, reason in dict.fromkeys((each.model, each.figures.get("unknown_reason")) for each in packages):
        if reason:
            terminal.print_line(f"{model} has unknown figures: {reason}", "dim")


def _remarks(figures: PackageFigures) -> Iterator[str]:
    if (metric := figures.get("metric")) and metric.get("labelled", True) and (span := metric.get("drop_interval")):
        verb, unit = {PERPLEXITY: ("rose", "%"), WER: ("rose", "")}.get(metric["name"], ("dropped", ""))
        yield f"{metric['name']} {verb} by {metric['drop']:z.2f}{unit} (95% interval {span[0]:z.2f} to {span[1]:z.2f})"
    if (scored := metric or figures.get("against_float")) and scored["name"] == WER and not scored.get("labelled"):
        yield "wer is against the float model's text, and not against transcripts"
    if count := figures.get("float_layers"):
        yield f"{count} layer(s) of the body stay in float, which partition.json names"
    if "memory_bytes" in figures:
        yield f"it took {terminal.size_text(figures['memory_bytes'])} of memory on this machine"


def _metric(metric: MetricFigures) -> str:
    digits = 2 if metric["name"] in (PERPLEXITY, "cosine", "PSNR", "SSIM") else 1
    own = f"{metric['name']} {metric['quantized']:.{digits}f}"
    return f"{own} ({metric['float']:.{digits}f})" if metric.get("labelled", True) else own


def _sqnr(figures: PackageFigures) -> str:
    """The first output's, and the worst output's or slice's where that is clearly lower."""
    if "sqnr_db" not in figures:
        return f"{figures[LOWEST_OUTPUT]:.1f} dB (calibration)" if LOWEST_OUTPUT in figures else "-"
    first, worst = figures["sqnr_db"], figures["min_sqnr_db"]
    return f"{first:.1f} dB" + (f" (worst {worst:.1f})" if worst < first - 1 else "")
