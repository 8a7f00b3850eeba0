"""An analysis of noise, in the terminal and as a plot."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.config.document import flow_yaml
from npumake.files import replacing
from npumake.report.build import samples_text
from npumake.report.console import print_line, print_table, share_text

PLOT_FORMATS = (".png", ".svg", ".pdf")
_COLOURS = {
    "rounding": "#0072B2",
    "clipping": "#D55E00",
    "weights": "#009E73",
    "table": "#CC79A7",
    "arithmetic": "#E69F00",
}
_NAMED_IN_PLOT = 5
_QUIET_DB = 80
"""A 16-bit tensor is about this exact at best, so higher figures say nothing more."""
_WORST_NAMED = 3


def print_analysis(analysis: Mapping[str, Any], title: str, top: int) -> None:
    print_line(f"{title} on {analysis['target']}, measured on {analysis['samples']} sample(s)", "bold")
    if (evaluation := analysis["evaluation"])["worst_samples"]:
        print_line(f"Worst of {evaluation['samples']} sample(s): {samples_text(evaluation, _WORST_NAMED)}")
    rows = []
    for name, output in analysis["outputs"].items():
        rows += [(name, _db(output["sqnr_db"])), *((f"  {n}", _db(db)) for n, db in output.get("slices", {}).items())]
    print_table(("output, and its slices", "SQNR dB"), rows, numeric=[1])
    if len(analysis["body_outputs"]) > 1:
        parts = [
            (part["name"], _db(part["sqnr_db"]), ", ".join(f"{n['name']} {n['share']:.0%}" for n in part["noisiest"]))
            for part in analysis["body_outputs"]
        ]
        print_table(("output of the NPU", "SQNR dB", "noisiest layers, by share"), parts, numeric=[1])
    ranked = sorted(analysis["layers"], key=lambda row: -row["share"])
    headers = (
        "layer",
        "kind",
        "bits",
        "share",
        "mostly",
        "added dB",
        "accumulated dB",
        "saturated",
        "clipped channels",
        "dead channels",
    )
    print_table(headers, map(_cells, ranked[:top]), numeric=[3, 5, 6, 7, 8, 9])
    if len(ranked) > top:
        print_line(f"{len(ranked) - top} more layers have {sum(row['share'] for row in ranked[top:]):.0%} of the noise")
    causes = sorted(analysis["causes"].items(), key=lambda each: -each[1])
    if named := ", ".join(f"{cause} {share:.0%}" for cause, share in causes if share >= 0.005):
        print_line(f"Shares of the noise: {named}")
    for advice in analysis["advice"]:
        print_line(f"\n{advice['gain_db']:+.1f} dB: {advice['why']}", "bold")
        print_line(f"  set  compile: {flow_yaml(advice['compile'])}")
        print_line(f"  {_result(advice['before'], advice['after'])}")
    if analysis["tried_in_vain"]:
        print_line("\nTried in vain:", "bold")
    for tried in analysis["tried_in_vain"]:
        result = tried["error"] or f"{tried['gain_db']:+.2f} dB on {tried['after']['samples']} sample(s)"
        print_line(f"  {flow_yaml(tried['compile'])}: {result}", "dim")


def _result(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """What a trial measured, and what it costs. Work that moves to the CPU costs latency, not cycles."""
    text = f"on {after['samples']} sample(s): SQNR {before['min_sqnr_db']:.1f} to {after['min_sqnr_db']:.1f} dB"
    if before["worst_sample_sqnr_db"] is not None:
        text += f", worst sample {before['worst_sample_sqnr_db']:.1f} to {after['worst_sample_sqnr_db']:.1f} dB"
    if before["cycles"] is not None and after["cycles"] is not None:
        text += f"; est. cycles {before['cycles']:,} to {after['cycles']:,}"
        text += f" ({after['cycles'] / max(before['cycles'], 1) - 1:+.0%})"
    if before["npu_mac_share"] != after["npu_mac_share"]:
        text += f"; NPU share {share_text(before['npu_mac_share'])} to {share_text(after['npu_mac_share'])}"
    if before["latency_ms"] and after["latency_ms"]:
        text += f"; est. latency {before['latency_ms']:.3f} to {after['latency_ms']:.3f} ms"
    return text


def _cells(row: Mapping[str, Any]) -> list[str]:
    return [
        row["name"],
        row["kind"].lower(),
        f"A{row['activation_bits']}" + (f" W{row['weight_bits']}" if row["weight_bits"] else ""),
        ("" if row["share_is_measured"] else "~") + f"{row['share']:.1%}",
        f"{row['table']} table" if row["cause"] == "table" else row["cause"],
        _db(row["added_sqnr_db"]),
        _db(row["accumulated_sqnr_db"]),
        f"{row['saturated']:.3%}" if row["saturated"] else "",
        f"{row['clipped_channels']} of {row['channels']}" if row["clipped_channels"] else "",
        f"{row['dead_channels']} of {row['channels']}" if row["dead_channels"] else "",
    ]


def _db(value: float) -> str:
    return f"{value:.1f}" if value < _QUIET_DB else f"> {_QUIET_DB}"


def plot_analysis(analysis: Mapping[str, Any], title: str, file: Path) -> None:
    from matplotlib.figure import Figure

    layers, figure = analysis["layers"], Figure((11, 6.5), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    above.set_title(f"{title} on {analysis['target']}", parse_math=False)
    for key, style, label in (("added", ".", "added by the layer alone"), ("accumulated", "-", "accumulated")):
        above.plot([min(row[f"{key}_sqnr_db"], _QUIET_DB) for row in layers], style, color="#333333", label=label)
    above.set_ylabel("measured SQNR, dB")
    for cause, colour in _COLOURS.items():
        if shares := {n: 100 * row["share"] for n, row in enumerate(layers) if row["cause"] == cause}:
            below.bar(list(shares), list(shares.values()), color=colour, label=f"mostly {cause}")
    ranked = sorted(range(len(layers)), key=lambda n: -layers[n]["share"])[:_NAMED_IN_PLOT]
    for place, n in enumerate(ranked, 1):
        below.annotate(str(place), (n, 100 * layers[n]["share"]), ha="center", va="bottom")
        below.plot([], [], " ", label=f"{place}  {layers[n]['name'][-40:]}")
    below.set(ylabel="share of the outputs' noise, %", xlabel="layers, in the order that they run")
    for axes in (above, below):
        axes.grid(axis="y", alpha=0.3)
        for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set_parse_math(False)
    with replacing(file) as output, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The terminal shows such names whole.
        kind = file.suffix[1:].lower()
        figure.savefig(output, format=kind, dpi=110, metadata={"Software": "npumake"} if kind == "png" else None)
