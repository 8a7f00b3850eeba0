"""Commands that build a fleet, or say what a build would do."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from npumake.cli import fleet_options as given
from npumake.cli.options import Cores
from npumake.report.console import print_error
from npumake.report.records import BuildReport

if TYPE_CHECKING:
    from npumake.fleet.build import Build
    from npumake.fleet.execute.snakemake_options import Scheduling


def build(
    paths: given.Paths = None,
    cores: Cores = None,
    until: given.Until = "eval",
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say what would be built and why.")] = False,
    models: given.Models = None,
    tags: given.Tags = None,
    targets: given.Targets = None,
    locked: given.Locked = False,
    remote_cache: given.RemoteCache = None,
    read_only: given.ReadOnly = False,
    executor: given.Executor = None,
    profile: given.Profile = None,
    jobs: given.Jobs = None,
    extra: given.Extra = "",
) -> None:
    """Builds manifests into ./build, redoing only what changed."""
    from npumake.fleet.build import Build, withdraw_report
    from npumake.fleet.execute.snakemake_options import Scheduling
    from npumake.fleet.results.lock import Lock
    from npumake.report.build import print_build

    if not dry_run:
        withdraw_report()
    scheduling = Scheduling(cores, executor, profile, jobs, extra)
    request = given.request(paths, until, given.selection(models, tags, targets))
    job = Build(request, given.remote(remote_cache, read_only), Lock.read() if locked else None)
    if dry_run:
        raise typer.Exit(explain(job))
    with job.publishing():
        execute(job, scheduling)
        report = job.finish().report
    if until == "partition":
        _print_partitions(report)
    print_build(report)
    raise typer.Exit(report.exit_status)


def status(
    paths: given.Paths = None,
    until: given.Until = "eval",
    models: given.Models = None,
    tags: given.Tags = None,
    targets: given.Targets = None,
    locked: given.Locked = False,
    remote_cache: given.RemoteCache = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every step.")] = False,
) -> None:
    """Says which packages a build would redo, and which file, setting or version causes it."""
    from npumake.fleet.build import Build
    from npumake.fleet.results.lock import Lock
    from npumake.report.status import print_statuses

    request = given.request(paths, until, given.selection(models, tags, targets))
    job = Build(request, given.remote(remote_cache, bool(remote_cache)), Lock.read() if locked else None)
    standings = job.preview()
    if as_json:
        typer.echo(json.dumps({"packages": [asdict(each) for each in standings]}, indent=2))
    else:
        print_statuses(standings)
    raise typer.Exit(job.plan.exit_status)


def explain(job: Build) -> int:
    """Prints each step that would run, and why. Gives the exit status that the plan's problems call for."""
    from npumake.report.status import print_pending

    print_pending(job.preview(), len(job.plan.steps))
    return job.plan.exit_status


def execute(job: Build, scheduling: Scheduling, with_reasons: bool = True) -> None:
    if not job.missing:
        return
    from npumake.report.progress import LiveProgress

    try:
        with LiveProgress(len(job.missing), with_reasons) as progress:
            job.execute(scheduling, lambda ended, busy: progress.update(ended, [step.where for step in busy]))
    except KeyboardInterrupt:
        print_error("the build was interrupted\n  build again to go on: the steps that ended are kept")
        raise


def _print_partitions(report: BuildReport) -> None:
    from npumake.files import read_json
    from npumake.fleet.results.state import BUILD
    from npumake.report.partition import print_partition

    for package in report.packages:
        if (file := BUILD / package.model / str(package.target) / "partition.json").exists():
            print_partition(read_json(file), package.model, with_warnings=False)
