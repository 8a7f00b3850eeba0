"""Commands that compile one model in one process, with no manifest and no store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError, warn
from npumake.files import write_json
from npumake.plugins.scope import activated
from npumake.report.console import print_line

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
        _finish(mblt, data, settings, output, cores, min_sqnr_db)


def parse(
    model: options.Model,
    target_device: options.TargetDevice,
    output: options.Output,
    backend: options.Backend = None,
    weights: options.Weights = None,
    model_option: options.ModelOptions = None,
    input_shape: options.Shapes = None,
    input_dtype: options.Types = None,
    input_value: options.Values = None,
    config_preset: options.Preset = None,
    compile_config: options.Config = None,
    cpu_offload: options.Offload = None,
    report: Annotated[Path | None, typer.Option(help="Also write the partition report here, as JSON.")] = None,
    plugin: options.Plugins = None,
    cores: options.Cores = None,
) -> None:
    """The first half of compile: writes an MBLT, and explains the CPU/NPU split. Needs no samples."""
    from npumake.graph.mblt import save_mblt
    from npumake.report.partition import print_partition

    api.check_output(output, model)
    settings = api.read_options(config_preset, compile_config, cpu_offload)
    inputs = options.input_settings(input_shape, input_value, input_dtype)
    with activated(plugin):
        mblt = api.parse(
            model, target_device, backend, inputs, settings, cores, options.model_options(weights, model_option)
        )
    save_mblt(mblt, output)
    partition = api.report_partition(mblt)
    if report:
        write_json(report, partition)
    print_partition(partition, Path(model).name)
    print_line(f"wrote {output}")


def quantize(
    mblt: Annotated[Path, typer.Option("--mblt", "--model", help="The MBLT file that parse wrote.")],
    output: options.Output,
    calib_data_path: options.Samples = None,
    target_device: Annotated[str | None, typer.Option(help="Must be the MBLT's, if given.")] = None,
    config_preset: options.Preset = None,
    compile_config: options.Config = None,
    min_sqnr_db: options.MinSqnr = None,
    plugin: options.Plugins = None,
    cores: options.Cores = None,
) -> None:
    """The second half of compile: from an MBLT to an MXQ package, with the settings that parse was given."""
    from npumake.graph.mblt import load_mblt

    api.check_output(output, mblt)
    parsed = load_mblt(mblt)
    settings = api.read_options(config_preset, compile_config, None, over=parsed.settings)
    remembered = api.read_options(None, None, None, over=parsed.settings)
    placing = {
        "target": (parsed.target.name, Path(target_device or parsed.target.name).name.removesuffix(".yaml")),
        "cpu_offload": (remembered.cpu_offload, settings.cpu_offload),
        "body": (remembered.body, settings.body),
    }
    for name, (old, new) in placing.items():
        if old != new:
            raise ConfigError(f"{mblt}: was parsed with {name} {old}, but {new} is asked for\n  parse the model again")
    with activated(plugin):
        _finish(parsed, api.calibration_data(calib_data_path, settings), settings, output, cores, min_sqnr_db)


def _finish(
    mblt: Mblt, data: Data | None, settings: Settings, output: Path, cores: int | None, min_sqnr_db: float | None
) -> None:
    from npumake.report.package import describe_package, print_package

    print_package(
        describe_package(api.write_package(mblt, data, settings, output, cores, min_sqnr_db)), f"wrote {output}"
    )
