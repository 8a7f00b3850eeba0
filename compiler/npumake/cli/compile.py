"""`npumake compile`: compiles one model in one process, with no manifest and no store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from npumake import api
from npumake.cli import options
from npumake.errors import warn
from npumake.plugins.scope import activated

if TYPE_CHECKING:
    from npumake.config.data import Data
    from npumake.config.settings import Settings
    from npumake.graph.mblt import Mblt


def compile(
    model: options.Model,
    target_device: options.TargetDevice,
    output: options.Output,
    calib_data_path: options.Samples = None,
    backend: options.Backend = None,
    weights: options.Weights = None,
    model_option: options.ModelOptions = None,
    input_shape: options.Shapes = None,
    input_dtype: options.Types = None,
    input_value: options.Values = None,
    config_preset: options.Preset = None,
    compile_config: options.Config = None,
    cpu_offload: options.Offload = None,
    min_sqnr_db: options.MinSqnr = None,
    plugin: options.Plugins = None,
    cores: options.Cores = None,
) -> None:
    """Compiles one model to an MXQ package."""
    api.check_output(output, model)
    settings = api.read_options(config_preset, compile_config, cpu_offload)
    inputs = options.input_settings(input_shape, input_value, input_dtype)
    data = api.calibration_data(calib_data_path, settings)
    with activated(plugin):
        mblt = api.parse(
            model, target_device, backend, inputs, settings, cores, options.model_options(weights, model_option)
        )
        for warning in api.review_partition(mblt):
            warn(warning)
        write_and_summarize(mblt, data, settings, output, cores, min_sqnr_db)


def write_and_summarize(
    mblt: Mblt, data: Data | None, settings: Settings, output: Path, cores: int | None, min_sqnr_db: float | None
) -> None:
    from npumake.report.package import describe_package, print_package

    print_package(
        describe_package(api.write_package(mblt, data, settings, output, cores, min_sqnr_db)), f"wrote {output}"
    )
