"""`npumake baseline`: records the last build."""

from pathlib import Path
from typing import Annotated

import typer

from npumake.errors import listing, warn
from npumake.report.console import print_line


def baseline(output: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write.")]) -> None:
    """Records the last build, for `regress` to compare later builds with."""
    from npumake.fleet.results.last_build import last_build
    from npumake.regression.baseline import write_baseline
    from npumake.regression.snapshot import Snapshot
    from npumake.report.regression.records import name_of

    build = Snapshot.of(last_build())
    write_baseline(output, build)
    if failing := [name_of(place) for place, result in build.results.items() if result.failure]:
        warn(f"recorded as failing, which will not count as a regression: {listing(failing)}")
    print_line(f"wrote {output}: {len(build.results)} package(s), built {build.time.astimezone():%Y-%m-%d %H:%M %Z}")
