"""How a file in the build folder is made when a rule of the user's own asks for it."""

import shlex
import sys
from functools import cached_property
from pathlib import Path

from npumake.fleet.build import Build
from npumake.fleet.execute import rule_inputs as jobs
from npumake.fleet.plan import Step
from npumake.fleet.results.state import BUILD, State
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import DEPLOY


class Deliveries:
    def __init__(self, build: Build, run: str) -> None:
        self._build, self._run = build, run
        self._steps = {f"{BUILD}/{step.model}/{step.path}": step for step in build.plan.steps}
        self._packages, self._published = build.plan.packages(), State.read().keys

    def inputs(self, file: str) -> list[str]:
        """List the Snakemake inputs of a file in the build folder.

        A file that must not stay also gets a file as new as the run, or Snakemake would keep it.
        """
        if (step := self._step_of(file)) is None:
            return [f"{file}, which no manifest gives"]
        last, published = self._last(step), self._published.get(step.model, {}).get(step.path)
        stale = published != step.key or last.where[:2] in self._failing
        needed = {each.key for each in self._packages[last.where[:2]]} if step.stage.is_package else {step.key}
        return [*jobs.markers(self._run, sorted(needed)), *([jobs.listing(self._run)] if stale else [])]

    def command(self, file: str | None) -> str:
        """The command that checks gates and publishes one file, or all: a build that finds its steps done."""
        request = self._build.plan.request
        options = ["--until", request.until]
        if file and (step := self._step_of(file)):
            last = self._last(step)
            options = ["--until", (step if last.stage.is_stand_in else last).stage.name, f"--model={last.model}"]
            options += [f"--target={last.target}"] if last.target else []
        return shlex.join([sys.executable, "-P", "-m", "npumake", "build", *options, "--", *map(str, request.paths)])

    def _step_of(self, file: str) -> Step | None:
        folder = Path(file).parent
        in_deploy = folder.name == DEPLOY and file not in self._steps
        return self._steps.get(str(folder.with_name(STAGES["mxq"].file)) if in_deploy else file)

    def _last(self, step: Step) -> Step:
        """The step that must end before this one's file is delivered. A package waits for its gates."""
        return self._packages[step.where[:2]][-1] if step.stage.is_package else step

    @cached_property
    def _failing(self) -> set[tuple[str, str | None]]:
        return {(each.model, each.target) for each in self._build.judge().report.packages if each.status == "failed"}
