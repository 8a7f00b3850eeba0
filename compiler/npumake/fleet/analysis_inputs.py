"""Gets from the store what `npumake analyze` starts from. Gates are ignored, since a failed one is why it is run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npumake.evaluate.result import EvaluationResult
from npumake.fleet.build import Build
from npumake.fleet.execute.job_folder import scratch_folder
from npumake.fleet.execute.snakemake_options import Scheduling
from npumake.fleet.manifest.manifest import Manifest
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.plan import BuildRequest


@contextmanager
def built_files(model: Manifest, target: str, threads: int) -> Iterator[dict[str, Path]]:
    """Build the stages before the package, and give their files by stage, which last as long as the block."""
    with Build(_request(model, target, "tune")) as job, scratch_folder() as scratch:
        job.execute(Scheduling(threads), lambda *_: None)
        yield job.files(scratch)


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
