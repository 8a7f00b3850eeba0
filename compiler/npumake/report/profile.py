"""A package's profile in the terminal."""

from npumake.package.profile import Profile
from npumake.report.console import latency_text, print_line, print_table, size_text

_HEADERS = ("layer", "runs as", "cores", "est. cycles", "share", "array use", "DRAM traffic", "bottleneck")


def print_profile(profile: Profile, title: str, top: int | None) -> None:
    """Print a table of the layers. With `top`, only so many are shown, the slowest first."""
    layers = sorted(profile.layers, key=lambda layer: -layer.cycles)[:top] if top else profile.layers
    print_line(f"{title}: {profile.target}, scheme {profile.scheme}", "bold")
    rows = (
        (
            layer.name,
            ", ".join(layer.opcodes) or "transfers",
            str(layer.cores),
            f"{layer.cycles:,}",
            f"{layer.cycles / profile.cycles:.1%}",
            f"{layer.utilization:.0%}",
            size_text(layer.dram_bytes),
            layer.bottleneck,
        )
        for layer in layers
    )
    print_table(_HEADERS, rows, numeric=range(2, 7))
    print_line(
        f"an estimated {profile.cycles:,} cycles on the NPU; the roofline is "
        f"{profile.roofline_cycles:,}. Array use {profile.utilization:.0%}, "
        f"traffic {size_text(profile.dram_bytes)}"
    )
    reason = f": {profile.unknown_reason}" if profile.unknown_reason else ""
    print_line(f"est. latency {latency_text(profile.latency_ms, profile.npu_latency_ms)}{reason}")
