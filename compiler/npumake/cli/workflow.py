"""What the Snakefile calls. Under `npumake build` the plan is already made; under `snakemake` it is made here."""

import atexit
import sys
from collections.abc import Mapping
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

from npumake.cli import fleet_options
from npumake.cli.build import explain
from npumake.cli.messages import reported_errors
from npumake.fleet.build import Build, withdraw_report
from npumake.fleet.execute import rule_inputs as jobs
from npumake.fleet.execute.deliveries import Deliveries
from npumake.fleet.execute.job_folder import RUN_KEY
from npumake.fleet.manifest.selection import Selection
from npumake.report.build import print_build


class Fleet:
    def __init__(self, config: Mapping[str, Any], dry_run: bool, in_job: bool) -> None:
        """Plans the build, unless `npumake build` has, or this is a cluster's job that reads the Snakefile again."""
        self._run, self._unpublished = Path(config.get(RUN_KEY, "")).name, list[Build]()
        if self._run or in_job:
            return
        listed = config.get("manifests", [])
        paths = [Path(str(each)) for each in (listed if isinstance(listed, list) else [listed])]
        with reported_errors():
            if not dry_run:
                withdraw_report()
            request = fleet_options.request(paths, str(config.get("until", "eval")), Selection())
            build = Build(request, None if dry_run else fleet_options.remote_from_environment())
            if dry_run and (status := explain(build)):
                sys.exit(status)
            self._run = build.__enter__().hand_over().name
        self._unpublished += [] if dry_run else [build]
        self.deliveries = Deliveries(build, self._run)
        atexit.register(self._close, build, Path.cwd())  # No hook is called in a module, or after an interrupt.

    def markers(self, _: object) -> list[str]:
        return jobs.markers(self._run)

    def listing(self, _: object) -> str:
        return jobs.listing(self._run)

    def finish(self) -> None:
        if status := self._publish():
            sys.exit(status)

    def _publish(self) -> int:
        if not self._unpublished:
            return 0
        with reported_errors():
            report = self._unpublished.pop().finish().report
        print_build(report)
        return report.exit_status

    def _close(self, build: Build, folder: Path) -> None:
        with chdir(folder), closing(build):
            self._publish()
