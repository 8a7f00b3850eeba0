"""A package of two NPU segments with fed-back state, assembled by hand, since the partitioner makes only one."""

from dataclasses import replace

import numpy as np

from harness import Built
from nets import Net
from npumake.graph.entry_points import MAIN, Device, Feedback
from npumake.graph.mblt import Placement
from npumake.package.contents import EntryPoint, Figures
from npumake.package.segments import with_cpu_segments

SHAPE = [1, 3, 8, 8]


def two_halves():
    """From "x" and "state" to "next", with a CumSum, which the NPU lacks, between two convolutions."""
    net = Net()
    mixed = net.Add(net.conv(net.input("x", SHAPE), 3, 4), net.input("state", [1, 4, 8, 8]), out="mixed")
    summed = net.CumSum(mixed, np.int64(1), out="summed")
    return net.model(net.Tanh(net.conv(summed, 4, 4, size=1), out="next"))


def two_segments(folder):
    """The MBLT and the package. Each half is compiled alone, from the same graph and samples."""
    bounds = {"first": {"outputs": ["mixed"]}, "second": {"inputs": ["summed"]}}
    first, second = (Built(two_halves(), folder / name, body=body) for name, body in bounds.items())
    later, placements = {node.name for node in second.mblt.npu_nodes}, {}
    for node, placement in first.mblt.placements.items():
        placements[node] = Placement(2) if node.name in later else placement
    devices, state = [Device.NPU, Device.CPU, Device.NPU], (Feedback("state", "next"),)
    mblt = replace(first.mblt, entry_points={MAIN: devices}, placements=placements, state=state)
    halves = [each.package for each in (first, second)]
    added = ("npu_mac_share", "cycles", "roofline_cycles", "npu_latency_ms", "dram_traffic_bytes")
    totals = {name: sum(getattr(each.figures, name) for each in halves) for name in added}
    figures = Figures(**vars(first.package.figures) | totals | {"latency_ms": None, "unknown_reason": "made by hand"})
    segments = with_cpu_segments(mblt, [each.entry_point.npu_segments[0] for each in halves])
    entry = EntryPoint(first.package.inputs, first.package.outputs, segments, {"single": figures})
    return mblt, replace(first.package, entry_points={MAIN: entry}, state=state)
