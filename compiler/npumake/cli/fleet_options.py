"""Options of the commands that work on a fleet."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from npumake.errors import ConfigError, suggestion
from npumake.fleet.manifest.selection import Selection

if TYPE_CHECKING:
    from npumake.fleet.plan import BuildRequest
    from npumake.fleet.store.remote import Remote

REMOTE_VARIABLE = "NPUMAKE_REMOTE_CACHE"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}

Paths = Annotated[
    list[Path] | None, Argument(help="Manifests or folders of them. By default configs/models, else here.")
]
Until = Annotated[str, Option("--until", help="The last stage to run, such as import, stats, partition or mxq.")]
Models = Annotated[list[str] | None, Option("--model", "-m", help="Only this model, variant or glob. Repeatable.")]
Tags = Annotated[list[str] | None, Option("--tag", help="Only models with this tag. Repeatable.")]
Targets = Annotated[list[str] | None, Option("--target", help="Only this target. Repeatable.")]
Locked = Annotated[bool, Option("--locked", help="Refuse anything that is not as in npumake.lock.")]
RemoteCache = Annotated[
    str | None, Option("--remote-cache", envvar=REMOTE_VARIABLE, help="A shared folder, or s3://BUCKET/PREFIX.")
]
ReadOnly = Annotated[
    bool,
    Option("--remote-read-only", envvar=f"{REMOTE_VARIABLE}_READ_ONLY", help="Fetch from it, but upload nothing."),
]
Executor = Annotated[str | None, Option("--executor", help="A Snakemake executor, such as slurm.")]
Profile = Annotated[str | None, Option("--profile", help="A Snakemake profile. The profile slurm comes with npumake.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", min=1, help="How many jobs may be on a cluster at once.")]
Extra = Annotated[
    str, Option("--snakemake", metavar="'OPTIONS'", show_default=False, help="More options for Snakemake.")
]


def selection(models: list[str] | None, tags: list[str] | None, targets: list[str] | None) -> Selection:
    return Selection(models or (), tags or (), targets or ())


def request(paths: list[Path] | None, until: str, selected: Selection) -> "BuildRequest":
    from npumake.fleet.plan import BuildRequest
    from npumake.fleet.stages.table import STOPS

    if until not in STOPS:
        raise ConfigError(f'--until: there is no stage "{until}"\n  {suggestion(until, STOPS)}')
    return BuildRequest(paths or (), until, selected)


def remote(url: str | None, read_only: bool) -> "Remote | None":
    from npumake.fleet.store.remote import Remote

    if read_only and not url and not os.environ.get(f"{REMOTE_VARIABLE}_READ_ONLY"):
        raise ConfigError("--remote-read-only: there is no remote cache\n  name one with --remote-cache")
    return Remote(url, read_only) if url else None


def remote_from_environment() -> "Remote | None":
    read_only = os.environ.get(f"{REMOTE_VARIABLE}_READ_ONLY", "").lower() in ("1", "true", "t", "yes", "y", "on")
    return remote(os.environ.get(REMOTE_VARIABLE), read_only)


def seconds(option: str, text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|h|d|w|days?|hours?|weeks?)?", text.strip().lower())):
        raise ConfigError(f'{option}: "{text}" is not an age\n  write it as 30d, 12h or 2w')
    return float(match[1]) * _SECONDS[(match[2] or "d")[0]]


def size(option: str, text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())):
        raise ConfigError(f'{option}: "{text}" is not a size\n  write it as 500M or 20G')
    return int(float(match[1]) * _BYTES[match[2]])
