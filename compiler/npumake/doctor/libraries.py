"""Whether npumake's own libraries, its backends, its other extras and installed plugins really load."""

import shlex
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

from packaging.utils import canonicalize_name

from npumake import api
from npumake.doctor.installed import Installed, module_of, pip
from npumake.doctor.probe import PLUGIN
from npumake.doctor.probing import failures
from npumake.errors import listing
from npumake.fleet.stages.table import STAGES
from npumake.frontends.source.backends import BACKENDS, Backend
from npumake.plugins.sources import installed as installed_plugins
from npumake.report.doctor import Check


@dataclass(frozen=True)
class Extra:
    name: str
    use: str
    distributions: tuple[str, ...]


EXTRAS = (
    Extra("torch", "Transformers models", ("transformers",)),
    Extra("text", "sentences as samples, and generate", ("jinja2", "tokenizers")),
    Extra("audio", "clips as samples, and the word error rate", ("jiwer", "soundfile", "transformers")),
    Extra("serve", "serve, and export --triton", ("aiohttp", "grpcio", "msgspec", "tritonclient")),
    Extra("s3", "a remote cache on S3", ("s3fs",)),
    Extra("slurm", "builds on Slurm", ("snakemake-executor-plugin-slurm",)),
    Extra("netron", "view --netron", ("netron",)),
    Extra("examples", "the example fleet", ("safetensors", "scikit-learn")),
)
"""What extras bring besides backends."""


def core_libraries(installed: Installed) -> list[str]:
    declared = [canonicalize_name(each.name) for each in installed.requirements("npumake")]
    return list(dict.fromkeys([*(name for stage in STAGES.values() for name in stage.libraries), *declared]))


def check_libraries(installed: Installed) -> list[Check]:
    core = {module_of(name): installed.provider(name) or name for name in core_libraries(installed)}
    failed = {core[module]: why for module, why in failures([*core]).items()}
    broken = [_broken("libraries", name, installed, name, failed[name]) for name in _culprits(installed, failed)]
    vital = STAGES["import"].libraries
    summary = Check("libraries", "core", "ok", f"all {len(core)} load: {installed.described(vital)}")
    if failed.keys() & {installed.provider(name) or name for name in vital}:
        detail = f"cannot work until {listing(check.name for check in broken)} is mended"
        return [
            *broken,
            *(_absent(b) or Check("backends", b.name, "broken", detail, broken[0].command) for b in BACKENDS.values()),
        ]
    return [*(broken or [summary]), *_optional_parts(installed)]


def _culprits(installed: Installed, failed: Mapping[str, str]) -> list[str]:
    """Pick the broken libraries to report.

    Not those that require a broken library, or fail just as an earlier one did: they are mended along with it.
    """
    first: dict[str, str] = {}
    for name, why in failed.items():
        if failed.keys().isdisjoint(installed.closure([name])[1:]):
            first.setdefault(why, name)
    return [*first.values()] or [*failed]


def _optional_parts(installed: Installed) -> Iterator[Check]:
    """Check the optional parts, each in its own process, since a build step loads no two frameworks either."""
    present = [backend for backend in BACKENDS.values() if not _absent(backend)]
    plugins = installed_plugins()
    jobs: dict[object, list[str]] = {}
    for backend in present:
        jobs.setdefault(backend.extra, []).extend([*backend.imports, _front_end(backend)])
    jobs["extras"] = [module_of(name) for extra in EXTRAS for name in extra.distributions if installed.provider(name)]
    jobs |= {number: [f"{PLUGIN}{number}"] for number in range(len(plugins))}
    with ThreadPoolExecutor(api.all_cores()) as pool:
        failed = {name: why for each in pool.map(failures, jobs.values()) for name, why in each.items()}

    yield from (_absent(backend) or _backend(installed, backend, failed) for backend in BACKENDS.values())
    yield from (_extra(installed, extra, failed) for extra in EXTRAS)
    for number, entry in enumerate(plugins):
        name = canonicalize_name(entry.dist.name) if entry.dist else entry.name
        if why := failed.get(f"{PLUGIN}{number}"):
            yield Check("plugins", entry.name, "broken", f"does not load: {why}", pip("uninstall", "-y", name))
        else:
            yield Check("plugins", entry.name, "ok", f"{entry.value}, from {installed.described([name])}")
    if not plugins:
        yield Check("plugins", "entry points", "ok", "no plugin is installed")


def _front_end(backend: Backend) -> str:
    return f"npumake.frontends.{backend.front_end}"


def _absent(backend: Backend) -> Check | None:
    missing = [module for module in backend.imports if not find_spec(module)]
    command = pip("install", f"npumake[{backend.extra}]")
    return Check("backends", backend.name, "absent", f"needs {listing(missing)}", command) if missing else None


def _backend(installed: Installed, backend: Backend, failed: Mapping[str, str]) -> Check:
    if module := next((each for each in backend.imports if each in failed), None):
        name = installed.provider(module) or canonicalize_name(module)
        return _broken("backends", backend.name, installed, name, failed[module])
    if mismatch := failed.get(_front_end(backend)):
        frameworks = filter(None, map(installed.provider, backend.imports))
        command = pip("install", "--upgrade", "npumake", *frameworks)
        return Check("backends", backend.name, "broken", f"its front end does not load: {mismatch}", command)
    return Check("backends", backend.name, "ok", installed.described(backend.distributions) or "built in")


def _extra(installed: Installed, extra: Extra, failed: Mapping[str, str]) -> Check:
    if missing := [name for name in extra.distributions if not installed.provider(name)]:
        detail = f"needs {listing(missing)}, for {extra.use}"
        return Check("extras", extra.name, "absent", detail, pip("install", f"npumake[{extra.name}]"))
    if name := next((each for each in extra.distributions if module_of(each) in failed), None):
        return _broken("extras", extra.name, installed, name, failed[module_of(name)])
    return Check("extras", extra.name, "ok", installed.described(extra.distributions))


def _broken(area: str, label: str, installed: Installed, name: str, why: str) -> Check:
    if name not in installed.versions:
        return Check(area, label, "broken", f"{name} does not load: {why}", pip("install", name))
    if shadow := installed.shadow(name):
        detail = f"{shadow} hides {installed.described([name])}, and does not load: {why}"
        return Check(area, label, "broken", detail, shlex.join(["mv", str(shadow), f"{shadow}.aside"]))
    return Check(
        area, label, "broken", f"{installed.described([name])} does not load: {why}", installed.reinstall(name)
    )
