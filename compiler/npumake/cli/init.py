"""`npumake init`: writes a first manifest."""

from __future__ import annotations

import shlex
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake.cli import options
from npumake.report.console import print_line, print_table, print_warning

if TYPE_CHECKING:
    from npumake.fleet.manifest.survey import Survey


def init(
    path: Annotated[
        str | None, typer.Argument(help="The manifest or folder to write, or a model to write a manifest for.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's file or hf:// reference.")] = None,
    calib_data_path: Annotated[Path | None, typer.Option(help="The calibration samples, or a data.yaml.")] = None,
    eval_data_path: Annotated[Path | None, typer.Option(help="Labelled samples, or a data.yaml.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The samples' labels, as evaluation.labels takes them.")] = None,
    classes: Annotated[Path | None, typer.Option(help="The model's classes, for class folders by name.")] = None,
    metric: Annotated[str | None, typer.Option(help="By default, the usual one for the model's task.")] = None,
    decoder: Annotated[str | None, typer.Option(help="A detector's family, where it is not recognized.")] = None,
    input_shape: options.Shapes = None,
    from_qb_config: Annotated[Path | None, typer.Option(help="A qb Compiler config to take the settings from.")] = None,
) -> None:
    """Writes a manifest. Given labelled photos, it finds the model's preprocessing by trying the usual ways."""
    from npumake.fleet.manifest.starter import StarterOptions, write_starter

    shapes = options.input_options(input_shape, None, None, None)[0]
    given = StarterOptions(calib_data_path, eval_data_path, labels, classes, metric, decoder, shapes, from_qb_config)
    starter = write_starter(path, model, given)
    _print_survey(starter.survey)
    print_line(f"wrote {starter.file}")
    for what in starter.missing:
        print_line(f"  put {what}, or change that line")
    print_line(f"then run:  npumake build {shlex.quote(str(starter.file))}")


def _print_survey(survey: Survey) -> None:
    for note in survey.notes:
        print_warning(note)
    if survey.scores:
        rows = [[*astuple(each.convention), f"{each.score:.1f}", str(each.samples)] for each in survey.scores]
        print_table(["colours", "range", "fit", f"float {survey.scores[0].name}", "samples"], rows, numeric=(3, 4))
        is_best = survey.scores[0].score >= survey.scores[1].score
        why = "the best" if is_best else "as good as the best on these samples, and the usual fit for such a model"
        print_line(f"{survey.convention} is {why}")
    elif survey.takes_photos:
        print_warning(
            f"the preprocessing is a guess: {survey.convention}\n"
            "  check it against the model's training, or have it found:  --eval-data-path FOLDER --labels LABELS"
        )
