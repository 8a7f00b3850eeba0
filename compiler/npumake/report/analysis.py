"""An analysis of noise, in the terminal and as a plot."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.files import replacing
from npumake.report.console import print_line, print_table

PLOT_FORMATS = (".png", ".svg", ".pdf")
_COLOURS = {"rounding": "#0072B2", "clipping": "#D55E00", "weights": "#009E73"}
_NAMED_IN_PLOT = 5
_QUIET_DB = 80
"""The 16-bit stand-in for the float model is itself about this exact."""


def print_analysis(analysis: Mapping[str, Any], title: str, top: int) -> None:
    print_line(f"{title} on {analysis['target']}, measured on {analysis['samples']} sample(s)", "bold")
    rows = []
    for name, output in analysis["outputs"].items():
        rows += [(name, _db(output["sqnr_db"])), *((f"  {n}", _db(db)) for n, db in output.get("slices", {}).items())]
    print_table(("output, and its slices", "SQNR dB"), rows, numeric=[1])
    if len(analysis["body_outputs"]) > 1:
        parts = [
            (part["name"], _db(part["sqnr_db"]), ", ".join(f"{n['name']} {n['share']:.0%}" for n in part["noisiest"]))
            for part in analysis["body_outputs"]
        ]
        print_table(("output of the NPU", "SQNR dB", "noisiest layers, by estimated share"), parts, numeric=[1])
    ranked = sorted(analysis["layers"], key=lambda row: -row["share"])
    headers = (
        "layer",
        "kind",
        "bits",
        "est. share",
        "mostly",
        "added dB",
        "accumulated dB",
        "saturated",
        "dead channels",
    )
    print_table(headers, map(_cells, ranked[:top]), numeric=[3, 5, 6, 7, 8])
    if len(ranked) > top:
        print_line(f"{len(ranked) - top} more layers have {sum(row['share'] for row in ranked[top:]):.0%} of the noise")
    for advice in analysis["advice"]:
        print_line(f"about {advice['share']:.0%} of the noise: {advice['why']}", "bold")
        if advice["setting"]:
            print_line(f"  set  compile: {{quantization: {{{advice['setting']}}}}}")


def _cells(row: Mapping[str, Any]) -> list[str]:
    return [
        row["name"],
        row["kind"].lower(),
        f"A{row['activation_bits']}" + (f" W{row['weight_bits']}" if row["weight_bits"] else ""),
        f"{row['share']:.1%}",
        row["cause"],
        _db(row["added_sqnr_db"]),
        _db(row["accumulated_sqnr_db"]),
        f"{row['saturated']:.3%}" if row["saturated"] else "",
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
    below.set(ylabel="estimated share of the outputs' noise, %", xlabel="layers, in the order that they run")
    for axes in (above, below):
        axes.grid(axis="y", alpha=0.3)
        for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set_parse_math(False)
    with replacing(file) as output, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The terminal shows such names whole.
        kind = file.suffix[1:].lower()
        figure.savefig(output, format=kind, dpi=110, metadata={"Software": "npumake"} if kind == "png" else None)
