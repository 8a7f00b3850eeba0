"""The `npumake` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer
from typer.core import TyperCommand

from npumake.cli import (
    analyzing,
    collecting,
    compiling,
    doctor,
    exporting,
    fleets,
    generating,
    looking,
    nightly,
    profiling,
    reproducing,
    running,
    serving,
    starting,
    viewing,
)
from npumake.cli.guard import collect_garbage_seldom, reported_errors
from npumake.cli.withdrawing import BuildCommand, RegressCommand
from npumake.version import __version__

app = typer.Typer(
    help="make for NPU models: manifests in; quantized, scheduled and checked packages out.",
    epilog="Exit status: 0 done; 1 a model, gate or comparison failed; 2 wrong usage or configuration.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_CLASSES: dict[object, type[TyperCommand]] = {
    fleets.build: BuildCommand,
    reproducing.lock: BuildCommand,
    nightly.regress: RegressCommand,
}
for _command in (
    fleets.build,
    fleets.status,
    starting.init,
    reproducing.lock,
    reproducing.verify,
    collecting.gc,
    nightly.baseline,
    nightly.regress,
    compiling.compile,
    compiling.parse,
    compiling.quantize,
    exporting.export,
    running.run,
    serving.serve,
    analyzing.analyze,
    generating.generate,
    looking.inspect,
    profiling.profile,
    viewing.view,
    looking.ops,
    doctor.doctor,
):
    app.command(cls=_CLASSES.get(_command))(_command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"npumake {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_seldom()
    with reported_errors():
        app(prog_name="npumake")
