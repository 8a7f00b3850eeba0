"""`npumake parse`: imports and places one model, without samples."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.files import write_json
from npumake.plugins.scope import activated
from npumake.report.console import print_line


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
    input_from: options.FedFrom = None,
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
    inputs = options.input_settings(input_shape, input_value, input_dtype, input_from)
    with activated(plugin):
        mblt = api.parse(
            model, target_device, backend, inputs, settings, cores, options.model_options(weights, model_option)
        )
    save_mblt(mblt, output)
    partition = api.report_partition(mblt)
    if report:
        write_json(report, partition.to_json())
    print_partition(partition, Path(model).name)
    print_line(f"wrote {output}")
