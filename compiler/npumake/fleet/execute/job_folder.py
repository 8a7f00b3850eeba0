"""The hand-over to Snakemake: a folder with a spec for each job, where the steps leave their outcomes.

Rule outputs are markers in this folder, never store files, because Snakemake deletes a job's outputs before it starts.
"""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, get_args

from npumake.files import locked
from npumake.fleet.execute.batches import batches
from npumake.fleet.execute.job_files import JobList, JobOrder, ListedJob, Outcome, StepOrder, StepSize
from npumake.fleet.plan import Step
from npumake.fleet.stages.model_files import ModelFiles
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Store

RUNS = Path(".snakemake/npumake")
RUN_KEY = "npumake_run"
"""The entry of Snakemake's config that names the run, when the plan is already made."""

FileKind = Literal["spec", "started", "outcome", "log"]


@dataclass(frozen=True)
class JobFolder:
    name: str

    @classmethod
    @contextmanager
    def created(cls, missing: Sequence[Step], store: Store, lease: Path, width: int | None) -> Iterator[Self]:
        """`width` is the number of jobs that can run at once. Without it, every step is a job of its own."""
        with scratch_folder() as folder:
            run, sizes = cls(folder.name), {step.key: _size(step, store) for step in missing}
            groups = batches(missing, sizes, width) if width else ([step] for step in missing)
            run._write_specs({steps[0].key: steps for steps in groups}, sizes, store, lease)
            yield run

    def _write_specs(self, jobs: dict[str, list[Step]], sizes: dict[str, StepSize], store: Store, lease: Path) -> None:
        for kind in get_args(FileKind):
            (self.folder / kind).mkdir()
        job_of = {step.key: name for name, steps in jobs.items() for step in steps}
        listed, hiding, order = {}, set[str](), [*STAGES]
        for name, steps in sorted(jobs.items(), key=lambda job: -order.index(job[1][0].stage.name)):
            orders = tuple(_order(step, job_of, store, lease) for step in steps)
            needs = [*dict.fromkeys(job_of[key] for each in orders for key in each.awaits)]
            if len(steps) > 1 or name in hiding:
                hiding.update([name, *needs])
            JobOrder(orders, name in hiding).write(self.file("spec", name))
            listed[name] = ListedJob(steps[0].stage.name, needs, [sizes[step.key] for step in steps])
        JobList({name: listed[name] for name in jobs}).write(self.listing)

    @property
    def folder(self) -> Path:
        return RUNS / self.name

    @property
    def log(self) -> Path:
        return self.folder / "snakemake.log"

    @property
    def socket(self) -> Path:
        """Where warm workers listen, if there are any."""
        return self.folder / "socket"

    @property
    def listing(self) -> Path:
        return self.folder / "jobs"

    @cached_property
    def jobs(self) -> dict[str, ListedJob]:
        return JobList.read(self.listing).jobs

    def file(self, kind: FileKind, key: str) -> Path:
        return self.folder / kind / key

    def marker(self, stage: str, key: str) -> Path:
        return self.folder / stage / f"{key}.done"

    def keys_with(self, kind: FileKind) -> set[str]:
        return set(os.listdir(self.folder / kind))  # noqa: PTH208 (asked five times a second, of thousands)

    def outcome(self, key: str) -> Outcome | None:
        file = self.file("outcome", key)
        return Outcome.read(file) if file.exists() else None

    def has_succeeded(self, key: str) -> bool:
        return bool((outcome := self.outcome(key)) and not outcome.error)

    def last_words(self, key: str | None = None) -> str:
        """The end of the step's log or, if it never started, of Snakemake's."""
        logs = (self.file("log", key), self.log) if key else (self.log,)
        text = next((log.read_text(errors="replace") for log in logs if log.exists()), "")
        return "".join(f"\n  | {line}" for line in text.strip().splitlines()[-8:])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder for one run.

    Its lock tells other builds that it is in use. The next build removes one that a killed build left.
    """
    folder, sweeping = RUNS / secrets.token_hex(6), RUNS / "sweep.lock"
    with ExitStack() as in_use:
        with locked(sweeping):
            _sweep()
            in_use.enter_context(locked(folder / "lock"))
        try:
            yield folder
        finally:
            with locked(sweeping):
                in_use.close()
                shutil.rmtree(folder, ignore_errors=True)


def _sweep() -> None:
    for folder in filter(Path.is_dir, RUNS.iterdir()):
        with locked(folder / "lock", wait=False) as abandoned:
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)


def _order(step: Step, missing: Collection[str], store: Store, lease: Path) -> StepOrder:
    assert step.work, "a step with a key has been planned"
    inputs = step.work.inputs
    return StepOrder(
        key=step.key,
        awaits=tuple(each.key for each in step.upstream if each.key in missing),
        store=store.root,
        lease=lease,
        stage=step.stage.name,
        spec=step.work.spec,
        upstream={each.stage.name: each.key for each in step.upstream},
        import_key=step.first.key,
        ingredients=step.declared,
        digest=inputs.digest,
        sources=inputs.all_sources(),
        code=inputs.code,
        user_code=tuple(map(str, inputs.all_user_code())) if step.is_watched else (),
    )


def _size(step: Step, store: Store) -> StepSize:
    assert step.work and step.first.work
    spec, (model,) = step.work.spec, step.first.work.spec.inputs(ModelFiles)
    return StepSize(
        import_entry=str(store.entry("import", step.first.key)),
        source_bytes=sum(file.stat().st_size for file in model.files.values() if file.is_file()),
        samples=sum(each.count for each in spec.inputs(Samples)),
        is_fork_safe=not any(each.backend.imports for each in spec.inputs(ModelFiles)),
    )
