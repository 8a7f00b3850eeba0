"""The command that shows where a quantized model's noise comes from."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError, suggestion
from npumake.report.analysis import PLOT_FORMATS, plot_analysis, print_analysis
from npumake.report.console import print_line

if TYPE_CHECKING:
    from npumake.fleet.manifest import Manifest


def analyze(
    manifest: Annotated[Path, typer.Argument(help="The model's manifest. What it lacks in the store is built.")],
    target: Annotated[str | None, typer.Option("--target", "--target-device", help="By default, its first.")] = None,
    variant: Annotated[
        str | None, typer.Option("--model", help="Which variant of a matrix. By default, the first.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="How many of its evaluation samples are used.")] = 16,
    top: Annotated[int, typer.Option(min=1, help="How many layers are listed.")] = 12,
    plot: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file. By default build/MODEL/TARGET/analysis.png.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every layer.")] = False,
    cores: options.Cores = None,
) -> None:
    """Ranks layers by the noise that they add, and suggests the setting to change."""
    from npumake.fleet.build import Build
    from npumake.fleet.manifest import read_manifest
    from npumake.fleet.plan import Request
    from npumake.fleet.scheduling import Scheduling
    from npumake.fleet.selection import Selection
    from npumake.fleet.state import BUILD
    from npumake.graph.mblt import load_mblt
    from npumake.qir.statistics import load_statistics
    from npumake.quantize.tuning import load_tuning

    if plot and plot.suffix.lower() not in PLOT_FORMATS:
        raise ConfigError(f"--plot: cannot write {plot}\n  end its name in one of {', '.join(PLOT_FORMATS)}")
    if manifest.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise ConfigError(f"{manifest}: is not a manifest\n  give the model's .yaml file, or write one:  npumake init")
    model, threads = read_manifest(manifest, variant), cores or api.all_cores()
    target = _target(model, target)
    if model.evaluation is None:
        raise ConfigError(f"{manifest}: has no samples to measure noise on\n  add  evaluation: {{data: FOLDER}}")
    with Build(Request([manifest], "tune", Selection([model.name], targets=[target]))) as job:
        job.execute(Scheduling(threads), lambda *_: None)
        files = job.files()
    analysis = api.analyze(
        load_mblt(files["mblt"]),
        load_statistics(files["stats"]),
        model.settings,
        load_tuning(files["tune"]) if "tune" in files else None,
        replace(model.evaluation, part=slice(samples)),
        threads,
    )
    plot = plot or BUILD / model.name / target / "analysis.png"
    plot_analysis(analysis, model.name, plot)
    if as_json:
        return typer.echo(json.dumps(analysis, indent=2))
    print_analysis(analysis, model.name, top)
    return print_line(f"wrote {plot}")


def _target(model: Manifest, asked: str | None) -> str:
    names = [each.name for each in model.targets]
    if asked not in (None, *names):
        raise ConfigError(f'--target: {model.file} has no target "{asked}"\n  {suggestion(str(asked), names)}')
    return asked or names[0]
