"""`npumake analyze`: shows where a quantized model's noise comes from."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError, listing, suggestion
from npumake.plugins.scope import activated
from npumake.report.analysis import PLOT_FORMATS, plot_analysis, print_analysis
from npumake.report.console import print_line, print_warning
from npumake.tune.analyze.scope import Scope

if TYPE_CHECKING:
    from npumake.fleet.manifest.manifest import Manifest


def analyze(
    manifest: Annotated[Path, typer.Argument(help="The model's manifest. What it lacks in the store is built.")],
    target: Annotated[str | None, typer.Option("--target", "--target-device", help="By default, its first.")] = None,
    variant: Annotated[
        str | None, typer.Option("--model", help="Which variant, where the manifest has a matrix.")
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, help="On how many evaluation samples the layers are measured.")
    ] = Scope.samples,
    trials: Annotated[int, typer.Option(min=0, help="The most settings that are built and tried.")] = Scope.trials,
    quick: Annotated[bool, typer.Option("--quick", help="Measure gains on those samples alone, not on all.")] = False,
    top: Annotated[int, typer.Option(min=1, help="How many layers are listed.")] = 12,
    plot: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file. By default build/MODEL/TARGET/analysis.png.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every layer.")] = False,
    cores: options.Cores = None,
) -> None:
    """Ranks layers by the noise that they add, and tries the settings that might lessen it."""
    from npumake.fleet.analysis_inputs import built_files, stored_evaluation
    from npumake.fleet.results.state import BUILD
    from npumake.fleet.stages.calibration_files import load_calibration
    from npumake.fleet.stages.tune import tuning_samples
    from npumake.graph.mblt import load_mblt
    from npumake.quantize.tuning import load_tuning

    if plot and plot.suffix.lower() not in PLOT_FORMATS:
        raise ConfigError(f"--plot: cannot write {plot}\n  end its name in one of {', '.join(PLOT_FORMATS)}")
    if manifest.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise ConfigError(f"{manifest}: is not a manifest\n  give the model's .yaml file, or write one:  npumake init")
    model, threads = _variant(manifest, variant), cores or api.all_cores()
    target = _target(model, target)
    if model.evaluation is None:
        raise ConfigError(f"{manifest}: has no samples to measure noise on\n  add  evaluation: {{data: FOLDER}}")
    with built_files(model, target, threads) as files, activated(model.plugins):
        analysis = api.analyze(
            load_mblt(files["mblt"]),
            load_calibration(files),
            model.settings,
            load_tuning(files["tune"]) if "tune" in files else None,
            model.evaluation,
            threads,
            tuning_samples(model) or model.evaluation,  # Without calibration it came quantized, and is refused.
            Scope(samples, trials, quick),
            stored_evaluation(model, target),
        )
    plot = plot or BUILD / model.name / target / "analysis.png"
    plot_analysis(analysis, model.name, plot)
    if as_json:
        return typer.echo(json.dumps(analysis, indent=2))
    print_analysis(analysis, model.name, top)
    return print_line(f"wrote {plot}")


def _variant(file: Path, asked: str | None) -> Manifest:
    from npumake.fleet.manifest.reader import Readers, read_manifest, read_variants

    names = [name for name, _ in read_variants(file, Readers())]
    if asked is None and len(names) > 1:
        raise ConfigError(
            f"{file}: its matrix has {len(names)} variants: {listing(names, most=20)}\n"
            f"  say which to analyze, as in  --model {shlex.quote(names[0])}"
        )
    return read_manifest(file, asked)


def _target(model: Manifest, asked: str | None) -> str:
    names = [each.name for each in model.targets]
    if asked not in (None, *names):
        raise ConfigError(f'--target: {model.file} has no target "{asked}"\n  {suggestion(str(asked), names)}')
    if asked is None and len(names) > 1:
        print_warning(f"{model.file}: only {names[0]} is analyzed\n  for {listing(names[1:])}, give  --target")
    return asked or names[0]
