"""What a package holds: named entry points, each a list of segments, and the state that lasts between calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from npumake.config.figures import FigureSource
from npumake.config.preprocessing import AudioStep, PreprocessingStep, steps_of_kind
from npumake.config.target import Target
from npumake.errors import ConfigError, listing
from npumake.graph.alphabet import Alphabet
from npumake.graph.any_length import AnyLength
from npumake.graph.entry_points import ENCODE, PREFILL, DeclaredState, Feedback, KvCache, segment_kinds, segment_names
from npumake.graph.interface import TensorType
from npumake.graph.language import DECODER_TOKENS, KEY_POSITIONS, LOGITS, PAST, POSITIONS, TOKENS, Text
from npumake.graph.mblt import LayerAccount, Reason
from npumake.graph.model import Graph
from npumake.lowering.network.pixels import Pixels
from npumake.package.segments import CpuSegment, NpuSegment, PackageSegment
from npumake.package.stored_graph import StoredGraph
from npumake.quantize.quantized_graph import QuantizedGraph, QuantizedSegment
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.native.isa.binary import Binary


@dataclass(frozen=True)
class Figures:
    """The work and time of one call. A figure that could not be worked out is None.

    `unknown_reason` says why, unless it is only that the target's toolchain gives no such figure.
    """

    macs: int | None
    npu_mac_share: float | None
    int8_mac_share: float
    cycles: int | None
    roofline_cycles: int | None
    latency_ms: float | None
    """The estimate for the whole model: the NPU's part, and the CPU's on the host that the target assumes."""
    npu_latency_ms: float | None
    dram_traffic_bytes: int | None
    sram_bytes: int | None
    """The on-chip memory that the NPU's part needs."""
    sources: Mapping[str, FigureSource]
    """Where each figure of time or memory comes from."""
    unknown_reason: str | None = None


@dataclass(frozen=True)
class EntryPoint:
    """One way to call a package."""

    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    segments: tuple[PackageSegment, ...]
    """In the order they run. Each may read the inputs, and what any earlier one wrote."""
    figures: Mapping[str, Figures]
    """By scheme."""

    @property
    def npu_segments(self) -> list[NpuSegment]:
        return [each for each in self.segments if isinstance(each, NpuSegment)]

    @property
    def stored_graphs(self) -> list[StoredGraph]:
        """The graphs of its CPU segments and what its NPU segments keep of theirs, in order."""
        held = (s if isinstance(s, CpuSegment) else s.stored_graph for s in self.segments)
        return [each for each in held if each]

    @property
    def segment_names(self) -> list[str]:
        return segment_names(segment_kinds([each.device for each in self.segments]))

    @property
    def tokens(self) -> int:
        """How many tokens one call of a language model's entry point takes."""
        return self._last_size(POSITIONS)

    @property
    def span(self) -> int:
        """How many slots of the KV cache, from the first, one call of a language model's entry point reads."""
        return self._last_size(PAST + KEY_POSITIONS) + self.tokens

    def _last_size(self, name: str) -> int:
        (shape,) = (each.shape or [] for each in self.inputs if each.name == name)
        return shape[-1] or 0

    def binaries(self, scheme: str) -> list[Binary]:
        """The native programs among its segments, in order."""
        return [program for each in self.npu_segments if isinstance(program := each.programs[scheme], Binary)]


@dataclass(frozen=True, kw_only=True)
class Package:
    """A compiled model. The first of its schemes and the first of its entry points are the defaults."""

    target: Target
    schemes: tuple[str, ...]
    entry_points: Mapping[str, EntryPoint]
    state: tuple[DeclaredState, ...] = ()
    cpu_offload: bool
    fixed_inputs: Mapping[str, Any]
    preprocessing: list[PreprocessingStep]
    provenance: Mapping[str, Any]
    pixel_inputs: Mapping[str, Pixels] = field(default_factory=dict)
    """The float inputs that may be given as uint8 pixels."""
    language: Text | None = None
    """A language model's tokenizer and chat template."""
    decoder: Mapping[str, Any] | None = None
    """How a detector's outputs become objects, as `HeadDecoder` writes it."""
    alphabet: Alphabet | None = None
    """For a speech model whose first output is decoded by CTC."""
    any_length: AnyLength | None = None
    """For an encoder that takes sequences up to its compiled length."""
    kept_on_cpu: Mapping[str, Reason] = field(default_factory=dict)
    """The nodes that the calibration statistics moved from the NPU to the CPU, by name."""
    lacks_cpu_head: bool | None = False
    """Whether it starts after a CPU head that is left to the application. None if its file does not say."""
    unscaled_photos: bool = False
    """Whether it takes photos from 0 to 255 where its preprocessing does not normalize them."""
    estimates_host: bool = True
    """Whether its latencies rest on the host that the target describes."""

    @property
    def scheme(self) -> str:
        return self.schemes[0]

    @property
    def entry_point(self) -> EntryPoint:
        return next(iter(self.entry_points.values()))

    @property
    def inputs(self) -> tuple[TensorType, ...]:
        return self.entry_point.inputs

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        return self.entry_point.outputs

    @property
    def figures(self) -> Figures:
        return self.entry_point.figures[self.scheme]

    @property
    def binaries(self) -> list[Binary]:
        return self.entry_point.binaries(self.scheme)

    @property
    def deployed_files(self) -> dict[str, bytes]:
        """The files of deploy/, by name. Only a real chip's package has any."""
        programs = (each.programs[self.scheme] for each in self.entry_point.npu_segments)
        return {name: data for each in programs if isinstance(each, ProgramFiles) for name, data in each.files.items()}

    @property
    def accounts(self) -> dict[str, LayerAccount]:
        """For a real chip: where and in what type the vendor's compiler put each node, by the source's name."""
        return {name: account for each in self.entry_point.npu_segments for name, account in each.accounts.items()}

    @property
    def segments(self) -> list[PackageSegment]:
        """Those of all the entry points, each once."""
        return list(dict.fromkeys(each for entry in self.entry_points.values() for each in entry.segments))

    @property
    def cpu_segments(self) -> list[CpuSegment]:
        return [each for each in self.segments if isinstance(each, CpuSegment)]

    @property
    def feedback(self) -> list[Feedback]:
        return [each for each in self.state if isinstance(each, Feedback)]

    @property
    def kv_cache(self) -> KvCache | None:
        return next((each for each in self.state if isinstance(each, KvCache)), None)

    @property
    def has_encoder(self) -> bool:
        return ENCODE in self.entry_points

    @property
    def steps(self) -> dict[str, EntryPoint]:
        """A language model's entry points that read its KV cache."""
        return {name: each for name, each in self.entry_points.items() if name != ENCODE}

    @property
    def vocabulary(self) -> int:
        """How many tokens a language model knows."""
        return (self.entry_points[PREFILL].outputs[0].shape or [0])[-1] or 0

    @property
    def transcribes(self) -> bool:
        """Whether it turns speech into text."""
        return bool(steps_of_kind(AudioStep, self.preprocessing) and (self.alphabet or self.language))

    @property
    def plugins(self) -> dict[str, list[str]]:
        """The names of the plugins that it needs to run, each with its operators."""
        needed = {op: name for each in self.cpu_segments for op, name in each.plugins.items()}
        return {name: sorted(op for op in needed if needed[op] == name) for name in sorted(set(needed.values()))}

    @property
    def interface(self) -> tuple[tuple[TensorType, ...], tuple[TensorType, ...]]:
        """What a caller gives and gets. A language model's runtime supplies its entry points' other inputs."""
        if not self.language:
            return self.inputs, self.outputs
        tokens = TensorType(DECODER_TOKENS if self.has_encoder else TOKENS, "int64", [1, None])
        logits = TensorType(LOGITS, "float32", [1, None, self.vocabulary])
        return (*(self.inputs if self.has_encoder else ()), tokens), (logits,)

    def under(self, scheme: str | None) -> "Package":
        """The package with only this scheme, or as it is for None."""
        if scheme not in (None, *self.schemes):
            raise ConfigError(
                f'the package has no scheme "{scheme}", only {listing(self.schemes)}\n'
                "  build it with that scheme, or with  scheme: all"
            )
        return self if scheme is None else replace(self, schemes=(scheme,))

    def entered_at(self, name: str | None) -> "Package":
        """The package with only this entry point, or as it is for None."""
        if name not in (None, *self.entry_points):
            raise ConfigError(
                f'the package has no entry point "{name}", only {listing(self.entry_points)}\n'
                "  name one of those; only a language model with a KV cache has a decode program"
            )
        return self if name is None else replace(self, entry_points={name: self.entry_points[name]})

    def with_segments(self, segments: tuple[PackageSegment, ...]) -> "Package":
        """The package with these segments in its first entry point."""
        first = {next(iter(self.entry_points)): replace(self.entry_point, segments=segments)}
        return replace(self, entry_points={**self.entry_points, **first})

    def quantized_graph(self) -> QuantizedGraph:
        """The whole model with its scales and integer weights, from which other toolchains emit."""
        if self.kv_cache or len(self.entry_points) > 1:
            raise ConfigError(
                "a package with a KV cache has no QDQ form, nor has one with several entry points\n"
                "  for one pass of a fixed length, compile without the llm settings"
            )
        return QuantizedGraph([*map(self._quantized_segment, self.entry_point.segments)], self.inputs, self.outputs)

    def _quantized_segment(self, segment: PackageSegment) -> Graph | QuantizedSegment:
        if isinstance(segment, CpuSegment):
            return segment.graph()
        if segment.annotation and isinstance(binary := segment.programs[self.scheme], Binary):
            return segment.annotation.quantized_segment(binary)
        raise ConfigError("the package does not hold its quantized graph\n  export one for a native target")
