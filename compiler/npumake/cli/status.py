"""`npumake status`: says what a build would redo."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Annotated

import typer

from npumake.cli import fleet_options


def status(
    paths: fleet_options.Paths = None,
    until: fleet_options.Until = "eval",
    models: fleet_options.Models = None,
    tags: fleet_options.Tags = None,
    targets: fleet_options.Targets = None,
    locked: fleet_options.Locked = False,
    remote_cache: fleet_options.RemoteCache = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every step.")] = False,
) -> None:
    """Says which packages a build would redo, and which file, setting or version causes it."""
    from npumake.fleet.build import Build
    from npumake.fleet.results.lock import Lock
    from npumake.report.status import print_statuses

    request = fleet_options.request(paths, until, fleet_options.selection(models, tags, targets))
    job = Build(request, fleet_options.remote(remote_cache, bool(remote_cache)), Lock.read() if locked else None)
    statuses = job.preview()
    if as_json:
        typer.echo(json.dumps({"packages": [asdict(each) for each in statuses]}, indent=2))
    else:
        print_statuses(statuses)
    raise typer.Exit(job.plan.exit_status)
