"""The `npumake` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer
from typer.core import TyperCommand

from npumake.cli.messages import collect_garbage_seldom, reported_errors
from npumake.cli.stale_reports import BuildCommand, RegressCommand
from npumake.version import __version__

_COMMANDS = (
    *("build", "status", "init", "lock", "verify", "gc", "baseline", "regress", "compile", "parse", "quantize"),
    *("export", "run", "serve", "analyze", "generate", "inspect", "profile", "view", "ops", "doctor"),
)
"""In the order that `--help` lists them. Each is the function of that name in the file of that name."""
_CLASSES: dict[str, type[TyperCommand]] = {"build": BuildCommand, "lock": BuildCommand, "regress": RegressCommand}


def application(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Make the command line, with these subcommands."""
    app = typer.Typer(
        help="make for NPU models: manifests in; quantized, scheduled and checked packages out.",
        epilog="Exit status: 0 done; 1 a model, gate or comparison failed; 2 wrong usage or configuration.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in commands:
        app.command(cls=_CLASSES.get(name))(getattr(import_module(f"npumake.cli.{name}"), name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"npumake {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_seldom()
    app = application([name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS)  # Each takes time to load.
    with reported_errors():
        app(prog_name="npumake")
