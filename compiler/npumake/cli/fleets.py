"""Commands that work on manifests."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.report.console import print_error, print_line
from npumake.report.records import BuildReport


def build(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Manifests or folders of them. By default configs/models, else here.")
    ] = None,
    cores: options.Cores = None,
    until: Annotated[
        str, typer.Option(help="Stop after import, stats, mblt, partition, tune, mxq, export or eval.")
    ] = "eval",
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say what would be built and why.")] = False,
) -> None:
    """Builds manifests into ./build, redoing only what changed."""
    from npumake.cli.workflow import explain
    from npumake.fleet.build import Build
    from npumake.report.build import LiveProgress, label, print_build

    with Build(paths or [], options.stage_named(until)) as job:
        if dry_run:
            raise typer.Exit(explain(job))
        try:
            with LiveProgress(len(job.missing)) as progress:
                job.execute(
                    cores or api.all_cores(),
                    lambda ended, busy: progress.update(ended, [label(s.model, s.target, s.stage.name) for s in busy]),
                )
        except KeyboardInterrupt:
            print_error("the build was interrupted\n  build again to go on: the steps that ended are kept")
            raise
        report = job.finish()
    if until == "partition":
        _print_partitions(report)
    print_build(report)
    raise typer.Exit(report.exit_status)


def _print_partitions(report: BuildReport) -> None:
    from npumake.files import read_json
    from npumake.fleet.publish import BUILD
    from npumake.report.partition import print_partition

    for package in report.packages:
        if (file := BUILD / package.model / str(package.target) / "partition.json").exists():
            print_partition(read_json(file), package.model, with_warnings=False)


def init(
    path: Annotated[
        str | None, typer.Argument(help="The manifest or folder to write, or a model to write a manifest for.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's file or hf:// reference.")] = None,
    calib_data_path: Annotated[Path | None, typer.Option(help="The calibration samples.")] = None,
) -> None:
    """Writes a starter manifest."""
    from npumake.fleet.starter import write_starter

    file, missing = write_starter(path, model, calib_data_path)
    print_line(f"wrote {file}")
    for what in missing:
        print_line(f"  put {what}, or change that line")
    print_line(f"then run:  npumake build {shlex.quote(str(file))}")
