"""qbruntime's classes, over the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np

from npumake.api import File
from npumake.config.target import NativeTarget
from npumake.data.array_files import ArrayFile, save_arrays
from npumake.data.samples import naming
from npumake.errors import ConfigError, NpumakeError, listing
from npumake.graph.entry_points import PREFILL
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.package.mxq import load_mxq
from npumake.plugins.scope import activated
from npumake.qb.decoding import BatchParam, Decoding
from npumake.qb.layouts import Layouts
from npumake.qb.sequences import SequenceLayouts
from npumake.qb.targets import scheme_for
from npumake.qb.tracing import start_tracing_events, stop_tracing_events, traced
from npumake.runtime.model import LoadedModel
from npumake.toolchains.mobilint.option_values import OptionValue

__all__ = [
    "Accelerator",
    "BatchParam",
    "BufferInfo",
    "Cluster",
    "Core",
    "CoreId",
    "DataType",
    "Model",
    "ModelConfig",
    "QbRuntimeError",
    "start_tracing_events",
    "stop_tracing_events",
]

CACHE_FILE = "kv_cache.npz"
QbRuntimeError = NpumakeError


class Cluster(IntEnum):
    Cluster0 = 0
    Cluster1 = 1


class Core(IntEnum):
    Core0 = 0
    Core1 = 1
    Core2 = 2
    Core3 = 3


@dataclass(frozen=True)
class CoreId:
    cluster: Cluster
    core: Core


@dataclass(frozen=True)
class Accelerator:
    """A device to launch a model on. Every `device_id` stands for the simulator."""

    device_id: int = 0


class ModelConfig:
    """Which cores a model is to run on. The package must have that scheme. No choice changes a result."""

    def __init__(self) -> None:
        self._set(None)

    def set_single_core_mode(self, num_cores: int | None = None, core_ids: Sequence[CoreId] | None = None) -> bool:
        return self._set(
            "single", [each.cluster for each in core_ids or ()], [each.core for each in core_ids or ()], num_cores
        )

    def set_multi_core_mode(self, clusters: Sequence[Cluster] = ()) -> bool:
        return self._set("multi", clusters)

    def set_global4_core_mode(self, clusters: Sequence[Cluster] = ()) -> bool:
        return self._set("global4", clusters)

    def set_global8_core_mode(self) -> bool:
        return self._set("global8")

    def _set(
        self, scheme: str | None, clusters: Sequence[Cluster] = (), cores: Sequence[Core] = (), count: int | None = None
    ) -> bool:
        self._scheme, self._count = scheme, count or 1
        self._last_cluster, self._last_core = max(clusters, default=0), max(cores, default=0)
        return True


class DataType(Enum):
    """The type of array that a package takes."""

    Float32 = "float32"
    Float16 = "float16"
    Int8 = "int8"
    Uint8 = "uint8"
    Int32 = "int32"
    Int64 = "int64"


@dataclass(frozen=True)
class BufferInfo:
    """The largest array that an input takes in one call. A sequence's tokens lie along the width."""

    max_height: int
    max_width: int
    max_channel: int
    max_cache_size: int
    """The tokens that a language model's cache holds, and otherwise 0."""


class Model:
    """A package on the simulator. It has one variant, whose handle is the model itself."""

    def __init__(self, path: File, model_config: ModelConfig | None = None) -> None:
        config, package = model_config or ModelConfig(), load_mxq(Path(path))
        _check_cores(path, package, config)
        self._name, self._package = Path(path).name, package.under(config._scheme)
        self._calls: Decoding | SequenceLayouts | Layouts
        with activated(None):
            if package.kv_cache:
                self._calls = Decoding(self._package)
            else:
                self._calls = SequenceLayouts(package, package.any_length) if package.any_length else Layouts(package)
        self._is_launched = False
        self._loaded: LoadedModel | None = None

    def launch(self, accelerator: Accelerator | None = None) -> None:
        with traced("launch", self._name), activated(None):
            self._loaded = None if self._package.kv_cache else LoadedModel(self._package)
        self._is_launched = True

    def infer(
        self,
        inputs: Any,
        outputs: Sequence[Array] | None = None,
        cache_size: int = 0,
        params: Sequence[BatchParam] | None = None,
    ) -> list[Array] | None:
        """Takes an array, or a list in the order of the inputs. Images may be HWC or CHW, and outputs follow them.

        A language model takes the embeddings of the tokens after the first `cache_size` of its text or, with `params`,
        of several texts. Given `outputs`, it fills those arrays and returns nothing.
        """
        self._require_launch()
        with traced("infer", self._name):
            if isinstance(self._calls, Decoding) or cache_size or params:
                results = self._decoding("cache_size or params").infer(inputs, cache_size, params)
            else:
                assert self._loaded, "launch has loaded it"
                results = self._calls.infer(self._loaded.run, inputs)
        if outputs is None:
            return results
        _fill(outputs, results)
        return None

    def get_model_input_shape(self) -> list[tuple[int, ...]]:
        """The shapes of the inputs. Images are HWC, without the batch axis, and -1 is any count of tokens."""
        return self._calls.input_shapes

    def get_model_output_shape(self) -> list[tuple[int, ...]]:
        """The shapes of the outputs that `infer` gives for HWC inputs. A size that depends on the data is -1."""
        return self._calls.output_shapes

    def get_model_input_data_type(self) -> DataType:
        """The type of the first input. It is Uint8 where the package normalizes the pixels itself."""
        first = self._package.inputs[0]
        if first.name in self._package.pixel_inputs:
            return DataType.Uint8
        is_named = not self._package.kv_cache and first.dtype in [each.value for each in DataType]
        return DataType(first.dtype) if is_named else DataType.Float32

    def get_input_buffer_info(self) -> list[BufferInfo]:
        cache, lengths = self._package.kv_cache, self._package.any_length
        tokens = self._package.entry_points[PREFILL].tokens if cache else lengths.length if lengths else -1
        shapes = ([1, 1, 1, *(tokens if n < 0 else n for n in shape)][-3:] for shape in self._calls.input_shapes)
        return [BufferInfo(height, width, channels, cache.length if cache else 0) for height, width, channels in shapes]

    def get_num_model_variants(self) -> int:
        return 1

    def get_model_variant_handle(self, variant_idx: int) -> Self:
        if variant_idx != 0:
            raise NpumakeError(f"{self._name}: has no variant {variant_idx}\n  its only one is 0")
        return self

    def dump_cache_memory(self, cache_id: int = 0) -> list[bytes]:
        """A copy of a language model's KV cache, as far as it is in use."""
        return self._decoding("dump_cache_memory").dump(cache_id)

    def load_cache_memory(self, bufs: Sequence[bytes], cache_id: int = 0) -> None:
        """Put back what `dump_cache_memory` gave."""
        self._decoding("load_cache_memory").load(bufs, cache_id)

    def dump_cache_memory_to(self, cache_dir: File, cache_id: int = 0) -> None:
        """Save the KV cache as one file in this folder."""
        blocks = {str(n): np.frombuffer(each, np.uint8) for n, each in enumerate(self.dump_cache_memory(cache_id))}
        save_arrays(blocks, Path(cache_dir, CACHE_FILE))

    def load_cache_memory_from(self, cache_dir: File, cache_id: int = 0) -> None:
        """Put back what `dump_cache_memory_to` saved."""
        if not (file := Path(cache_dir, CACHE_FILE)).is_file():
            raise NpumakeError(f"{file}: does not exist\n  name a folder that dump_cache_memory_to wrote")
        with naming(file):
            self.load_cache_memory([each.tobytes() for each in ArrayFile(file).arrays().values()], cache_id)

    def dispose(self) -> None:
        self._is_launched, self._loaded = False, None
        if isinstance(self._calls, Decoding):
            self._calls.release()

    def _require_launch(self) -> None:
        if not self._is_launched:
            raise NpumakeError("the model is not launched\n  call  model.launch(accelerator)  first")

    def _decoding(self, what: str) -> Decoding:
        self._require_launch()
        if not isinstance(self._calls, Decoding):
            raise NpumakeError(f"{self._name}: has no KV cache, so it has no use for {what}\n  leave that out")
        return self._calls


def _check_cores(path: File, package: Package, config: ModelConfig) -> None:
    """Refuse the configs that a board would: cores that the target lacks, and no core mode where there is a choice."""
    scheme_for(OptionValue(config._scheme or "single", "the core mode"), target := package.target)
    cores, clusters = (target.cores, target.clusters) if isinstance(target, NativeTarget) else (1, 1)
    if config._last_cluster >= clusters or config._last_core >= cores // clusters or config._count > cores:
        raise ConfigError(
            f"{path}: is for {target.name}, which has {cores} core(s) in {clusters} cluster(s)\n"
            "  name only those in the ModelConfig"
        )
    if config._scheme is None and len(package.schemes) > 1:
        raise ConfigError(
            f"{path}: has the core modes {listing(package.schemes)}, and the ModelConfig picks none\n"
            "  pick one, as with  config.set_single_core_mode(1),  and give it as  Model(path, config)"
        )


def _fill(outputs: Sequence[Array], results: Sequence[Array]) -> None:
    sizes = [each.size if isinstance(each, np.ndarray) and each.dtype == np.float32 else None for each in outputs]
    if sizes != [each.size for each in results]:
        shapes = listing(str(list(each.shape)) for each in results)
        raise NpumakeError(f"outputs: cannot hold the results\n  give None, or a list of float32 arrays of {shapes}")
    for output, result in zip(outputs, results, strict=True):
        output[...] = result.reshape(output.shape)
