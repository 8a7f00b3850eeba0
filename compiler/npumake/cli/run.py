"""`npumake run`: tries a package on a few samples."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npumake.cli import options
from npumake.config.data import Function
from npumake.errors import ConfigError, listing, warn
from npumake.plugins.scope import activated
from npumake.report.console import print_line, printable

if TYPE_CHECKING:
    from npumake.evaluate.predict.trial import Result, Trial
    from npumake.package.contents import Package

_TOP, _MIN_SCORE = 5, 0.25


def run(
    package: Annotated[Path, typer.Argument(help="An MXQ file.")],
    samples: Annotated[list[Path], typer.Argument(help="Photos, clips, .npy or .npz files, sentences, or folders.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The folder for the results. By default outputs; a clip's text is only printed."
        ),
    ] = None,
    names: Annotated[Path | None, typer.Option("--names", help="Class names: one a line, JSON or a data.yaml.")] = None,
    top: Annotated[int, typer.Option("--top", min=1, help="How many classes are printed.")] = _TOP,
    min_score: Annotated[float, typer.Option("--min-score", help="Boxes under it are not shown.")] = _MIN_SCORE,
    postprocess: Annotated[
        str | None, typer.Option("--postprocess", metavar="FILE.py:FUNCTION", help="Decodes a raw head to boxes.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option("--tokenizer", help="For sentences: a file, folder or hf://.")
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Runs a package with its stored preprocessing. Prints classes or text, draws objects, and saves outputs."""
    from npumake.data.find import are_clips
    from npumake.evaluate.predict.trial import Trial
    from npumake.package.mxq import load_mxq

    if output and (output.is_file() or output.suffix.lower() in (".npz", ".npy", ".jpg", ".png", ".txt")):
        raise ConfigError(f"{output}: the results go into a folder\n  give --output one, as in  outputs")
    function = None if postprocess is None else Function.parse(postprocess)
    if function and not (function.file.name and function.name):
        raise ConfigError(f'--postprocess: cannot take "{postprocess}"\n  write FILE.py:FUNCTION')
    with activated(plugin):
        if (loaded := load_mxq(package)).transcribes and (loaded.language or are_clips(samples)):
            given = {"--names": names, "--postprocess": postprocess, "--tokenizer": tokenizer}
            changed = {"--top": top != _TOP, "--min-score": min_score != _MIN_SCORE}
            if unused := [name for name, value in (given | changed).items() if value]:
                raise ConfigError(f"{listing(unused)}: a speech model has no use for it\n  leave it out")
            _print_texts(loaded, samples, output)
            return
        trial = Trial(loaded, function, names, min_score)
    for result in trial.run(samples, tokenizer, output or Path("outputs")):
        _print_result(result, trial, top, min_score)


def _print_texts(package: Package, samples: list[Path], output: Path | None) -> None:
    """Print the text of a clip that is named alone. Otherwise each clip gets a line: its path, a tab and its text."""
    from npumake.data.find import find_files
    from npumake.evaluate.predict.transcription import transcribe

    clips = find_files(samples, text=False)
    for clip, text in transcribe(package, clips, output):
        cells = (text,) if [clip] == samples else (str(clip), text)
        sys.stdout.write("\t".join(printable(each.replace("\n", " ")) for each in cells) + "\n")
        sys.stdout.flush()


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
