"""`npumake verify`: checks that a fleet builds to the same bytes again."""

from typing import Annotated

import typer

from npumake.cli import fleet_options
from npumake.cli.build import execute
from npumake.cli.options import Cores


def verify(
    paths: fleet_options.Paths = None,
    cores: Cores = None,
    until: Annotated[str | None, typer.Option(help="The last stage. By default, that of the last build.")] = None,
    models: fleet_options.Models = None,
    tags: fleet_options.Tags = None,
    targets: fleet_options.Targets = None,
    locked: Annotated[bool, typer.Option("--locked", help="Compare with npumake.lock, not with ./build.")] = False,
    executor: fleet_options.Executor = None,
    profile: fleet_options.Profile = None,
    jobs: fleet_options.Jobs = None,
    extra: fleet_options.Extra = "",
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
    request = fleet_options.request(paths, until or last, fleet_options.selection(models, tags, targets))
    with scratch_folder() as scratch:
        job = Build(replace(request, pins=record.pins if record else {}), store=Store(scratch.absolute()))
        expected = record.provenance if record else published(job.plan, store)
        with job:
            execute(job, scheduling, with_reasons=False)
            results = reproductions(job.plan, job.judge(), expected, store)
    print_reproductions(results, str(LOCK if record else f"{BUILD}/"))
    raise typer.Exit(max(job.plan.exit_status, int(any(each.outcome != "identical" for each in results))))
