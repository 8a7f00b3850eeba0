"""Runs Snakemake on this machine through its Python interface, which starts in half the time of its command."""

import gc
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from npumake.config.resources import SNAKEFILE
from npumake.fleet.execute.job_folder import RUN_KEY, JobFolder
from npumake.fleet.execute.snakemake_options import SUBSAMPLE


def run_locally(run: JobFolder, cores: int) -> None:
    """Run the jobs with the options that `Scheduling.arguments` gives the command. An error goes to standard error."""
    _unlist_modules()
    gc.disable()  # Loading makes many objects, and next to no garbage.
    from snakemake.api import SnakemakeApi
    from snakemake.scheduling import greedy
    from snakemake.settings import types as settings

    gc.freeze()
    gc.enable()
    with SnakemakeApi(settings.OutputSettings()) as snakemake:
        try:
            workflow = snakemake.workflow(
                resource_settings=settings.ResourceSettings(cores=cores),
                config_settings=settings.ConfigSettings(config={RUN_KEY: str(run.folder)}),
                snakefile=SNAKEFILE,
            )
            workflow.dag().execute_workflow(
                execution_settings=settings.ExecutionSettings(keep_going=True, lock=False, keep_metadata=False),
                scheduling_settings=settings.SchedulingSettings(scheduler="greedy", subsample=SUBSAMPLE),
                scheduler_settings=greedy.SchedulerSettings(),
            )
        except Exception as error:
            snakemake.print_exception(error)


class _UnlistedFinder:
    """Finds a folder's modules by name, but does not list them for `pkgutil.iter_modules`."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, target)
        return spec


def _unlist_modules() -> None:
    """Keep Snakemake from finding its plugins. It would import them all, Slurm's with pandas, and needs none here."""
    for folder in sys.path:
        if finder := pkgutil.get_importer(folder):
            sys.path_importer_cache[folder] = _UnlistedFinder(finder)
