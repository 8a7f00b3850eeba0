"""The hand-over to Snakemake: a folder with a spec for each missing key, where the steps leave their outcomes.

Rule outputs are markers in this folder, never store files, because Snakemake deletes a job's outputs before it starts.
"""

import json
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from npumake.files import read_json, write_json
from npumake.fleet.plan import Step
from npumake.fleet.store import Store

RUNS = Path(".snakemake/npumake")
RUN_KEY = "npumake_run"
"""The entry of Snakemake's config that names the folder, when the plan is already made."""


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    @contextmanager
    def created(cls, steps: Sequence[Step], store: Store) -> Iterator[Self]:
        """The folder's lock tells other builds that it is in use."""
        run = cls(RUNS / secrets.token_hex(6))
        sweeping, in_use = FileLock(RUNS / "sweep.lock"), FileLock(run.folder / "lock")
        with sweeping:
            _sweep()
            in_use.acquire()
        try:
            run._write_specs(steps, store)
            yield run
        finally:
            with sweeping:
                in_use.release()
                shutil.rmtree(run.folder, ignore_errors=True)

    def _write_specs(self, steps: Sequence[Step], store: Store) -> None:
        missing = {str(step.key): step for step in steps if step.why}
        for key, step in missing.items():
            upstream = {each.stage.name: each.key for each in step.upstream}
            spec = asdict(step.recipe) | {"ingredients": step.ingredients, "upstream": upstream}
            write_json(
                self.file(step.stage.name, key, "spec"),
                spec | {"store": str(store.root), "stage": step.stage.name, "key": key},
            )
        jobs = {
            key: {"stage": step.stage.name, "needs": [each.key for each in step.upstream if each.key in missing]}
            for key, step in missing.items()
        }
        write_json(self.folder / "jobs.json", jobs)

    @property
    def log(self) -> Path:
        return self.folder / "snakemake.log"

    def file(self, stage: str, key: str, kind: str) -> Path:
        return self.folder / stage / f"{key}.{kind}"

    @cached_property
    def _jobs(self) -> dict[str, Any]:
        return dict(read_json(self.folder / "jobs.json"))

    def markers(self, needed_by: str | None = None) -> list[str]:
        """Those of all jobs, or of the jobs that one key has to wait for."""
        keys = self._jobs if needed_by is None else self._jobs[needed_by]["needs"]
        return [str(self.file(self._jobs[key]["stage"], key, "done")) for key in keys]

    def threads(self, stage: str, cores: int) -> int:
        """Jobs side by side use the cores better than threads in one job, so threads only fill what is left."""
        return max(cores // max(sum(job["stage"] == stage for job in self._jobs.values()), 1), 1)

    def has_started(self, step: Step) -> bool:
        return self.file(step.stage.name, str(step.key), "started").exists()

    def outcome(self, step: Step) -> dict[str, Any] | None:
        file = self.file(step.stage.name, str(step.key), "outcome")
        return dict(json.loads(file.read_bytes())) if file.exists() else None

    def last_words(self, step: Step) -> str:
        """The end of the step's log or, if it never started, of Snakemake's."""
        logs = (self.file(step.stage.name, str(step.key), "log"), self.log)
        text = next((log.read_text(errors="replace") for log in logs if log.exists()), "")
        return "".join(f"\n  | {line}" for line in text.strip().splitlines()[-6:])


def _sweep() -> None:
    """Removes the folders of builds that were killed."""
    for folder in filter(Path.is_dir, RUNS.iterdir()):
        try:
            with FileLock(folder / "lock", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            continue
