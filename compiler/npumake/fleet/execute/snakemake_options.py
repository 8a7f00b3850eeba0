"""Where a build's steps run, as arguments for Snakemake."""

import shlex
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from npumake.api import all_cores
from npumake.config.resources import PROFILES, SNAKEFILE
from npumake.errors import ConfigError
from npumake.fleet.execute.job_folder import RUN_KEY, JobFolder

DEFAULT_JOBS = 50
SUBSAMPLE = 50
"""How many of the ready jobs the scheduler chooses among."""

_SCHEDULER = ["--scheduler", "greedy", "--scheduler-subsample", str(SUBSAMPLE)]
_OWN = ["--keep-going", "--nolock", "--drop-metadata", *_SCHEDULER, "--workflow-profile", "none"]
"""The options of profiles/default, which is turned off since the user's folder may have one of its own."""


@dataclass(frozen=True)
class Scheduling:
    cores: int | None = None
    executor: str | None = None
    profile: str | None = None
    jobs: int | None = None
    extra: str = ""
    """More of Snakemake's options, as a shell would be given them."""

    def __post_init__(self) -> None:
        if self.jobs and self.is_plain:
            raise ConfigError("--jobs: counts the jobs on a cluster\n  add --executor or --profile, or use --cores")
        if "slurm" in (self.executor, self._shipped_profile) and not find_spec("snakemake_executor_plugin_slurm"):
            raise ConfigError("Snakemake's executor for Slurm is not installed\n  run:  pip install 'npumake[slurm]'")
        try:
            shlex.split(self.extra)
        except ValueError as error:
            raise ConfigError(f"--snakemake: {str(error).lower()}\n  write the options as for a shell") from error

    @property
    def is_plain(self) -> bool:
        """On this machine, with nothing left to the user's options."""
        return not (self.executor or self.profile or self.extra)

    @property
    def width(self) -> int:
        """How many jobs of a stage are worth having, where its steps are cheap. A cluster is slow to start each."""
        return 1 if self._is_elsewhere else self.cores or all_cores()

    @property
    def _is_elsewhere(self) -> bool:
        return bool(self.profile) or self.executor not in (None, "local")

    def arguments(self, run: JobFolder) -> list[str]:
        elsewhere = self._is_elsewhere
        given = {
            "--cores": self.cores or (None if elsewhere else all_cores()),
            "--executor": self.executor,
            "--profile": PROFILES / self._shipped_profile if self._shipped_profile else self.profile,
            "--jobs": self.jobs or (DEFAULT_JOBS if elsewhere and not self.profile else None),
        }
        options = [str(word) for option, value in given.items() if value for word in (option, value)]
        where = ["--snakefile", str(SNAKEFILE), "--config", f"{RUN_KEY}={run.folder}"]
        return [*options, *_OWN, *shlex.split(self.extra), *where]

    @property
    def _shipped_profile(self) -> str | None:
        """Find a profile among those that come with npumake, unless there is a folder of that name."""
        name = self.profile
        return name if name and not Path(name).is_dir() and name in (each.name for each in PROFILES.iterdir()) else None
