"""`npumake lock`: builds, and records what went in and came out."""

import typer

from npumake.cli import fleet_options
from npumake.cli.build import execute
from npumake.cli.options import Cores
from npumake.report.console import print_error, print_line


def lock(
    paths: fleet_options.Paths = None,
    cores: Cores = None,
    models: fleet_options.Models = None,
    tags: fleet_options.Tags = None,
    remote_cache: fleet_options.RemoteCache = None,
    read_only: fleet_options.ReadOnly = False,
    executor: fleet_options.Executor = None,
    profile: fleet_options.Profile = None,
    jobs: fleet_options.Jobs = None,
    extra: fleet_options.Extra = "",
) -> None:
    """Builds, and records the sources, settings, versions and package digests in npumake.lock."""
    from npumake.fleet.build import Build, withdraw_report
    from npumake.fleet.execute.snakemake_options import Scheduling
    from npumake.fleet.results.lock import LOCK, Lock
    from npumake.report.build import print_build

    withdraw_report()
    scheduling, before = Scheduling(cores, executor, profile, jobs, extra), Lock.read() if LOCK.exists() else Lock()
    request = fleet_options.request(paths, "eval", fleet_options.selection(models, tags, None))
    with Build(request, fleet_options.remote(remote_cache, read_only)).publishing() as job:
        execute(job, scheduling)
        verdict = job.finish()
    print_build(verdict.report)
    if (after := before.updated(job.plan, verdict)).provenance:
        after.write()
        print_line(f"wrote {LOCK}, with {len(after.manifests)} model{'s' * (len(after.manifests) != 1)}")
    if verdict.report.exit_status:
        print_error("the models that failed were not locked\n  mend them, and run this again")
    raise typer.Exit(verdict.report.exit_status)
