"""`npumake run`: tries a package on a few samples."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake.cli import options
from npumake.config.data import Function
from npumake.errors import ConfigError, warn
from npumake.plugins.scope import activated
from npumake.report.console import print_line

if TYPE_CHECKING:
    from npumake.evaluate.predict.trial import Result, Trial


def run(
    package: Annotated[Path, typer.Argument(help="An MXQ file.")],
    samples: Annotated[list[Path], typer.Argument(help="Photos, .npy or .npz files, sentences, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")] = Path("outputs"),
    names: Annotated[Path | None, typer.Option("--names", help="Class names: one a line, JSON or a data.yaml.")] = None,
    top: Annotated[int, typer.Option("--top", min=1, help="How many classes are printed.")] = 5,
    min_score: Annotated[float, typer.Option("--min-score", help="Boxes under it are not shown.")] = 0.25,
    postprocess: Annotated[
        str | None, typer.Option("--postprocess", metavar="FILE.py:FUNCTION", help="Decodes a raw head to boxes.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option("--tokenizer", help="For sentences: a file, folder or hf://.")
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Runs a package with its stored preprocessing. Prints classes, draws objects, and saves the output arrays."""
    from npumake.evaluate.predict.trial import Trial
    from npumake.package.mxq import load_mxq

    if output.is_file() or output.suffix.lower() in (".npz", ".npy", ".jpg", ".png"):
        raise ConfigError(f"{output}: the results go into a folder\n  give --output one, as in  outputs")
    function = None if postprocess is None else Function.parse(postprocess)
    if function and not (function.file.name and function.name):
        raise ConfigError(f'--postprocess: cannot take "{postprocess}"\n  write FILE.py:FUNCTION')
    with activated(plugin):
        trial = Trial(load_mxq(package), function, names, min_score)
    for result in trial.run(samples, tokenizer, output):
        _print_result(result, trial, top, min_score)


def _print_result(result: Result, trial: Trial, top: int, min_score: float) -> None:
    from npumake.evaluate.detection.objects import Objects
    from npumake.evaluate.predict.meaning import Classes

    steps = result.sample.steps
    last = ", the last of which gives" if result.meaning else ""
    print_line(f"{result.sample}: {steps} steps{last}" if steps > 1 else str(result.sample), "bold")
    match result.meaning:
        case Classes(scores):
            trial.check_names(len(scores))
            for number in (-scores.astype(float)).argsort(kind="stable")[:top].tolist():
                print_line(f"  {scores[number]:9.4f}  class {trial.label(number)}")
        case Objects(boxes, scores, classes):
            for box, score, number in zip(boxes, scores, classes, strict=True):
                corners = "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*box)
                print_line(f"  {score:9.4f}  class {trial.label(int(number))}  {corners}")
            if not len(boxes):
                print_line(f"  no box scores {min_score:g} or more")
        case None:
            for name, array in result.outputs.items():
                print_line(f"  {name}: {array.dtype} {list(array.shape)}")
            warn(
                "the outputs are neither class scores nor boxes in a known form\n"
                "  for a raw head, give --postprocess, or build it with evaluation.decoder"
            )
    print_line(f"  wrote {', '.join(map(str, result.files))}")
