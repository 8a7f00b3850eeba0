"""Commands that record what a fleet was built from, and check that it builds the same again."""

from typing import Annotated

import typer

from npumake.cli import fleet_options as given
from npumake.cli.fleets import execute
from npumake.cli.options import Cores
from npumake.report.console import print_error, print_line


def lock(
    paths: given.Paths = None,
    cores: Cores = None,
    models: given.Models = None,
    tags: given.Tags = None,
    remote_cache: given.RemoteCache = None,
    read_only: given.ReadOnly = False,
    executor: given.Executor = None,
    profile: given.Profile = None,
    jobs: given.Jobs = None,
    extra: given.Extra = "",
) -> None:
    """Builds, and records the sources, settings, versions and package digests in npumake.lock."""
    from npumake.fleet.build import Build, withdraw_report
    from npumake.fleet.execute.snakemake_options import Scheduling
    from npumake.fleet.results.lock import LOCK, Lock
    from npumake.report.build import print_build

    withdraw_report()
    scheduling, before = Scheduling(cores, executor, profile, jobs, extra), Lock.read() if LOCK.exists() else Lock()
    request = given.request(paths, "eval", given.selection(models, tags, None))
    with Build(request, given.remote(remote_cache, read_only)).publishing() as job:
        execute(job, scheduling)
        verdict = job.finish()
    print_build(verdict.report)
    if (after := before.updated(job.plan, verdict)).traces:
        after.write()
        print_line(f"wrote {LOCK}, with {len(after.manifests)} model{'s' * (len(after.manifests) != 1)}")
    if verdict.report.exit_status:
        print_error("the models that failed were not locked\n  mend them, and run this again")
    raise typer.Exit(verdict.report.exit_status)


def verify(
    paths: given.Paths = None,
    cores: Cores = None,
    until: Annotated[str | None, typer.Option(help="The last stage. By default, that of the last build.")] = None,
    models: given.Models = None,
    tags: given.Tags = None,
    targets: given.Targets = None,
    locked: Annotated[bool, typer.Option("--locked", help="Compare with npumake.lock, not with ./build.")] = False,
    executor: given.Executor = None,
    profile: given.Profile = None,
    jobs: given.Jobs = None,
    extra: given.Extra = "",
) -> None:
    """Builds again without any cache and compares bytes, naming the first stage that differs."""
    from dataclasses import replace

    from npumake.fleet.build import Build
    from npumake.fleet.execute.job_folder import scratch_folder
    from npumake.fleet.execute.snakemake_options import Scheduling
    from npumake.fleet.results.last_build import last_report
    from npumake.fleet.results.lock import LOCK, Lock
    from npumake.fleet.results.state import BUILD, REPORT
    from npumake.fleet.results.verify import published, reproductions
    from npumake.fleet.store.entries import Store
    from npumake.report.status import print_reproductions

    scheduling, store = Scheduling(cores, executor, profile, jobs, extra), Store.here()
    record = Lock.read() if locked or (LOCK.exists() and not REPORT.exists()) else None
    last = "eval" if record else last_report().until
    request = given.request(paths, until or last, given.selection(models, tags, targets))
    with scratch_folder() as scratch:
        job = Build(replace(request, pins=record.pins if record else {}), store=Store(scratch.absolute()))
        expected = record.traces if record else published(job.plan, store)
        with job:
            execute(job, scheduling, with_reasons=False)
            results = reproductions(job.plan, job.judge(), expected, store)
    print_reproductions(results, str(LOCK if record else f"{BUILD}/"))
    raise typer.Exit(max(job.plan.exit_status, int(any(each.outcome != "identical" for each in results))))
