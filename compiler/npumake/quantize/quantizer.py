"""Quantization from end to end: an MBLT's body and its statistics become an integer program."""

from npumake.config.settings import Quantization
from npumake.graph.mblt import Mblt
from npumake.ops.lowering import lower_body
from npumake.qir.statistics import Statistics
from npumake.quantize.overrides import resolve_overrides
from npumake.quantize.plan import Planner
from npumake.quantize.precision import Mixer


class Quantizer:
    def __init__(self, mblt: Mblt, statistics: Statistics, settings: Quantization) -> None:
        self.mblt, self.statistics, self.network = mblt, statistics, lower_body(mblt)
        pins = resolve_overrides(mblt.graph, self.network, settings.overrides)
        self.planner = Planner(self.network, statistics, settings)
        self.mixer = Mixer(self.planner, pins)
