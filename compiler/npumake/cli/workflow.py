"""What the Snakefile calls. Under `npumake build` the plan is already made; under `snakemake` it is made here."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.cli.guard import reported_errors
from npumake.cli.options import stage_named
from npumake.fleet.build import Build
from npumake.fleet.run import Run
from npumake.report.build import print_build

RUN_KEY = "npumake_run"


class Fleet:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._build: Build | None = None
        if RUN_KEY in config:
            self.run = Run(Path(config[RUN_KEY]))
            return
        paths = config.get("manifests", [])
        with reported_errors():
            until = stage_named(config.get("until", "eval"))
            self._build = Build([Path(paths)] if isinstance(paths, str) else [*map(Path, paths)], until)
            self.run = self._build.hand_over()

    def finish(self) -> None:
        if self._build:
            with reported_errors():
                report = self._build.finish()
            print_build(report)
            if report.exit_status:
                sys.exit(report.exit_status)
