"""The hand-over to Snakemake: a folder with a spec for each missing key, where the steps leave their outcomes.

Rule outputs are markers in this folder, never store files, because Snakemake deletes a job's outputs before it starts.
"""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from npumake.files import canonical_json, locked, read_json
from npumake.fleet.plan import Step
from npumake.fleet.stages.estimates import samples_in
from npumake.fleet.store.entries import Store

RUNS = Path(".snakemake/npumake")
RUN_KEY = "npumake_run"
"""The entry of Snakemake's config that names the run, when the plan is already made."""

Kind = Literal["spec", "started", "outcome", "log"]


@dataclass(frozen=True)
class JobFolder:
    name: str

    @classmethod
    @contextmanager
    def created(cls, missing: Collection[Step], store: Store, lease: Path) -> Iterator[Self]:
        with scratch_folder() as folder:
            run = cls(folder.name)
            run._write_specs({step.key: step for step in missing}, store, lease)
            yield run

    def _write_specs(self, missing: dict[str, Step], store: Store, lease: Path) -> None:
        for kind in ("spec", "started", "outcome"):
            (self.folder / kind).mkdir()
        jobs = {}
        for key, step in missing.items():
            assert step.recipe, "a step with a key has a recipe"
            spec = {
                "store": str(store.root),
                "lease": str(lease),
                "stage": step.stage.name,
                "recipe": step.recipe.digest,
            }
            spec_of_work = {
                "arguments": step.recipe.arguments,
                "ingredients": step.declared,
                "user_code": [str(path) for path in step.recipe.all_user_code()] if step.is_watched else [],
                "sources": step.recipe.all_sources(),
                "upstream": [[each.stage.name, each.key] for each in step.upstream],
            }
            self.file("spec", key).write_bytes(canonical_json(spec | spec_of_work))
            jobs[key] = {
                "stage": step.stage.name,
                "needs": [each.key for each in step.upstream if each.key in missing],
                "imports": str(store.root / "import"),
                "import": step.first.key,
                "source_bytes": sum(map(_size, step.first.recipe.sources)) if step.first.recipe else 0,
                "samples": samples_in(step.recipe.arguments),
                "warm": step.recipe.arguments.get("backend", "onnx") in ("onnx", "darknet"),
            }
        (self.folder / "jobs.json").write_bytes(canonical_json(jobs))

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

    @cached_property
    def jobs(self) -> dict[str, dict[str, Any]]:
        return dict(read_json(self.folder / "jobs.json"))

    def file(self, kind: Kind, key: str) -> Path:
        return self.folder / kind / key

    def marker(self, stage: str, key: str) -> Path:
        return self.folder / stage / f"{key}.done"

    def keys_with(self, kind: Kind) -> set[str]:
        return set(os.listdir(self.folder / kind))  # noqa: PTH208 (asked five times a second, of thousands)

    def outcome(self, key: str) -> dict[str, Any] | None:
        file = self.file("outcome", key)
        return dict(read_json(file)) if file.exists() else None

    def last_words(self, key: str | None = None) -> str:
        """The end of the step's log or, if it never started, of Snakemake's."""
        logs = (self.file("log", key), self.log) if key else (self.log,)
        text = next((log.read_text(errors="replace") for log in logs if log.exists()), "")
        return "".join(f"\n  | {line}" for line in text.strip().splitlines()[-8:])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Its lock tells other builds that it is in use. The next build removes one that a killed build left."""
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


def _size(path: str) -> int:
    return Path(path).stat().st_size if Path(path).is_file() else 0
