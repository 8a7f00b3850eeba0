"""`npumake quantize`: turns an MBLT into a package."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.allocator import reuse_freed_memory
from npumake.cli import options
from npumake.cli.compile import summarize
from npumake.errors import ConfigError
from npumake.plugins.scope import activated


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

    reuse_freed_memory()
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
        data = api.calibration_data(calib_data_path, settings)
        api.write_package(parsed, data, settings, output, cores, min_sqnr_db)
    summarize(output)
