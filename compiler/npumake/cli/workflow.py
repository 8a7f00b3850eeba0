"""What the Snakefile calls. Under `npumake build` the plan is already made; under `snakemake` it is made here."""

import atexit
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.cli.guard import reported_errors
from npumake.cli.options import stage_named
from npumake.fleet.build import Build
from npumake.fleet.run import RUN_KEY, Run
from npumake.report.build import label, print_build, print_plan


def explain(build: Build) -> int:
    """Prints what would be built and why. Gives the exit status that the plan's problems call for."""
    missing = [(label(step.model, step.target, step.stage.name), str(step.why)) for step in build.missing]
    wrong = [(label(step.model, step.target, step.stage.name), step.problem) for step in build.steps if step.problem]
    print_plan(missing, wrong, len(build.steps))
    return max((problem.exit_status for _, problem in wrong), default=0)


class Fleet:
    def __init__(self, config: Mapping[str, Any], dry_run: bool) -> None:
        self._build: Build | None = None
        if RUN_KEY in config:
            self.run = Run(Path(config[RUN_KEY]))
            return
        paths = config.get("manifests", [])
        with reported_errors():
            until = stage_named(str(config.get("until", "eval")))
            self._build = Build([Path(str(each)) for each in (paths if isinstance(paths, list) else [paths])], until)
            if dry_run and (status := explain(self._build)):
                sys.exit(status)
            atexit.register(self._build.__exit__)  # Snakemake calls no hook after a dry run or an interrupt.
            self.run = self._build.hand_over()

    def finish(self) -> None:
        if self._build:
            with reported_errors():
                report = self._build.finish()
            print_build(report)
            if report.exit_status:
                sys.exit(report.exit_status)
