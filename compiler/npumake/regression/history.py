"""The run history: a folder with one small file for each build that was compared.

A file apiece needs no lock, merges in version control, and is pruned with `rm`. The names sort by time.
"""

from datetime import UTC
from pathlib import Path

from npumake.errors import ConfigError, warn
from npumake.files import digest_json
from npumake.regression.snapshot import Snapshot
from npumake.regression.stored import Format, figure_values, place_of, time_of, typed
from npumake.report.regression.records import NightlyRun

FORMAT = Format("run", 2, "delete it")
RUNS_SHOWN = 30


def add_run(folder: Path, build: Snapshot) -> bool:
    """Whether the build is new to the history."""
    path = folder / f"run-{build.time.astimezone(UTC):%Y%m%dT%H%M%S.%f}Z-{digest_json(build.id)[:8]}.json"
    if path.exists():
        return False
    packages = [
        {"model": model, "target": target, "failed": bool(result.failure), "values": result.values}
        for (model, target), result in build.results.items()
    ]
    FORMAT.write(path, {"id": build.id, "time": build.time.isoformat(), "packages": packages})
    return True


def recent_runs(folder: Path) -> list[NightlyRun]:
    """Oldest first. A file that cannot be used costs its point in the trends, and never the verdict."""
    runs = []
    for path in sorted(folder.glob("run-*.json"))[-RUNS_SHOWN:]:
        try:
            runs.append(read_run(path))
        except ConfigError as error:
            warn(f"a run is left out of the trends: {error}")
    return runs


def read_run(path: Path) -> NightlyRun:
    with FORMAT.reading(path) as document:
        packages = {place_of(package): package for package in typed(document["packages"], list)}
        return NightlyRun(
            typed(document["id"], str),
            time_of(document),
            {place: figure_values(package, document["version"]) for place, package in packages.items()},
            frozenset(place for place, package in packages.items() if package["failed"]),
        )
