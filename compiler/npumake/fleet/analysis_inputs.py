"""Gets from the store what `npumake analyze` starts from. Gates are ignored, since a failed one is why it is run."""

import json
from pathlib import Path

from npumake.evaluate.result import EvaluationResult
from npumake.fleet.build import Build
from npumake.fleet.execute.snakemake_options import Scheduling
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.plan import BuildRequest


def built_files(model: Manifest, target: str, threads: int) -> dict[str, Path]:
    """Build the stages before the package, and return their files by stage."""
    with Build(_request(model, target, "tune")) as job:
        job.execute(Scheduling(threads), lambda *_: None)
        return job.files()


def stored_evaluation(model: Manifest, target: str) -> EvaluationResult | None:
    """The eval.json of the manifest as it is now, if a build has stored it. Nothing is built."""
    job = Build(_request(model, target, "eval"))
    for step in job.plan.steps:
        if step.stage.name == "eval" and not step.problem and job.store.receipt("eval", step.key):
            return EvaluationResult.from_data(
                json.loads((job.store.entry("eval", step.key) / step.stage.file).read_bytes())
            )
    return None


def _request(model: Manifest, target: str, until: str) -> BuildRequest:
    return BuildRequest([model.file], until, Selection([model.name], targets=[target]))
