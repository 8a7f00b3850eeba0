"""qbruntime's classes, over the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from npumake.api import File
from npumake.config.target import NativeTarget
from npumake.errors import ConfigError, NpumakeError
from npumake.numerics import Array
from npumake.package.mxq import load_mxq
from npumake.plugins.scope import activated
from npumake.qb.layouts import Layouts
from npumake.qb.targets import scheme_for
from npumake.runtime.model import LoadedModel
from npumake.toolchains.mobilint.option_values import OptionValue

__all__ = ["Accelerator", "Cluster", "Core", "CoreId", "Model", "ModelConfig"]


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


class Model:
    def __init__(self, path: File, model_config: ModelConfig | None = None) -> None:
        config, package = model_config or ModelConfig(), load_mxq(Path(path))
        scheme_for(OptionValue(config._scheme or "single", "the core mode"), target := package.target)
        cores, clusters = (target.cores, target.clusters) if isinstance(target, NativeTarget) else (1, 1)
        if config._last_cluster >= clusters or config._last_core >= cores // clusters or config._count > cores:
            raise ConfigError(
                f"{path}: is for {target.name}, which has {cores} core(s) in {clusters} cluster(s)\n"
                "  name only those in the ModelConfig"
            )
        self._package, self._layouts = package.under(config._scheme), Layouts(package)
        self._launched: LoadedModel | None = None

    def launch(self, accelerator: Accelerator | None = None) -> None:
        with activated(None):
            self._launched = LoadedModel(self._package)

    def infer(self, inputs: Any) -> list[Array]:
        """Takes an array, or a list in the order of the inputs. Images may be HWC or CHW, and outputs follow them."""
        if self._launched is None:
            raise NpumakeError("the model is not launched\n  call  model.launch(accelerator)  first")
        return self._layouts.infer(self._launched.run, inputs)

    def get_model_input_shape(self) -> list[tuple[int, ...]]:
        """The shapes of the inputs. Images are HWC, without the batch axis."""
        return self._layouts.shapes(self._package.inputs)

    def get_model_output_shape(self) -> list[tuple[int, ...]]:
        """The shapes of the outputs that `infer` gives for HWC inputs. A size that depends on the data is -1."""
        return self._layouts.shapes(self._package.outputs)

    def dispose(self) -> None:
        self._launched = None
