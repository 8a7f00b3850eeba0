"""`npumake init`: writes a first manifest."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from npumake.report.console import print_line


def init(
    path: Annotated[
        str | None, typer.Argument(help="The manifest or folder to write, or a model to write a manifest for.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's file or hf:// reference.")] = None,
    calib_data_path: Annotated[Path | None, typer.Option(help="The calibration samples.")] = None,
    from_qb_config: Annotated[Path | None, typer.Option(help="A qb Compiler config to take the settings from.")] = None,
) -> None:
    """Writes a starter manifest."""
    from npumake.fleet.manifest.starter import write_starter

    file, missing = write_starter(path, model, calib_data_path, from_qb_config)
    print_line(f"wrote {file}")
    for what in missing:
        print_line(f"  put {what}, or change that line")
    print_line(f"then run:  npumake build {shlex.quote(str(file))}")
