"""`npumake build`: builds a fleet."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from npumake.cli import fleet_options
from npumake.cli.options import Cores
from npumake.report.console import print_error
from npumake.report.records import BuildReport

if TYPE_CHECKING:
    from npumake.fleet.build import Build
    from npumake.fleet.execute.snakemake_options import Scheduling


def build(
    paths: fleet_options.Paths = None,
    cores: Cores = None,
    until: fleet_options.Until = "eval",
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say what would be built and why.")] = False,
    models: fleet_options.Models = None,
    tags: fleet_options.Tags = None,
    targets: fleet_options.Targets = None,
    locked: fleet_options.Locked = False,
    remote_cache: fleet_options.RemoteCache = None,
    read_only: fleet_options.ReadOnly = False,
    executor: fleet_options.Executor = None,
    profile: fleet_options.Profile = None,
    jobs: fleet_options.Jobs = None,
    extra: fleet_options.Extra = "",
) -> None:
    """Builds manifests into ./build, redoing only what changed."""
    from npumake.fleet.build import Build, withdraw_report
    from npumake.fleet.execute.snakemake_options import Scheduling
    from npumake.fleet.results.lock import Lock
    from npumake.report.build import print_build

    gc.set_threshold(1_000_000)  # A large fleet's plan and receipts are many objects, and none is garbage.
    if not dry_run:
        withdraw_report()
    scheduling = Scheduling(cores, executor, profile, jobs, extra)
    request = fleet_options.request(paths, until, fleet_options.selection(models, tags, targets))
    job = Build(request, fleet_options.remote(remote_cache, read_only), Lock.read() if locked else None)
    if dry_run:
        raise typer.Exit(explain(job))
    with job.publishing():
        execute(job, scheduling)
        report = job.finish().report
    if until == "partition":
        _print_partitions(report)
    print_build(report)
    raise typer.Exit(report.exit_status)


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
    from npumake.partition.report import VERSION, PartitionReport
    from npumake.report.partition import print_partition

    for package in report.packages:
        file = BUILD / package.model / str(package.target) / "partition.json"
        if file.exists() and (data := read_json(file))["version"] == VERSION:
            print_partition(PartitionReport.from_json(data), package.model, with_warnings=False)
