"""Runs an entry point's segments in turn: the CPU's in onnxruntime, and the NPU's in the toolchain's runner."""

from collections.abc import Mapping

from npumake.errors import NpumakeError, listing
from npumake.graph.custom import providers
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.package.segments import CpuSegment, PackageSegment
from npumake.toolchains.installed import tool_versions
from npumake.toolchains.interface import Runner
from npumake.toolchains.registry import toolchain_of

Runners = Mapping[PackageSegment, Runner]


class Executor:
    """A package with every segment loaded. Several threads may call `run` at once, and then share the `threads`."""

    def __init__(self, package: Package, threads: int = 1, loaded: Runners | None = None) -> None:
        """`loaded` has the runners of any segments that the caller has loaded itself."""
        _require_plugins(package)
        self._package = package
        self._runners = {
            each: (loaded or {}).get(each) or runner_of(package, each, threads) for each in package.segments
        }

    def run(self, inputs: Mapping[str, Array], entry_point: str | None = None) -> dict[str, Array]:
        """Gives the inputs, the outputs and every tensor that passes between segments."""
        tensors = dict(inputs)
        for segment in self._package.entered_at(entry_point).entry_point.segments:
            tensors |= self._runners[segment].run(tensors)
        return tensors


def runner_of(package: Package, segment: PackageSegment, threads: int) -> Runner:
    if isinstance(segment, CpuSegment):
        return Session(segment.graph())
    try:
        runner = toolchain_of(package.target).runner(segment.programs[package.scheme], package.target, threads)
    except ImportError:
        tool_versions(package.target)  # Which says what to install, if that is the cause.
        raise
    if runner is None:
        raise cannot_run(package)
    return runner


def cannot_run(package: Package) -> NpumakeError:
    return NpumakeError(f"nothing here can run a package for {package.target.name}\n  run it on that device")


def _require_plugins(package: Package) -> None:
    """Refuse a package whose custom operators no active plugin runs. The plugin's name does not matter."""
    provided = {op for part in package.cpu_segments if part.plugins for op in providers(part.graph())}
    missing = {name: ops for name, every in package.plugins.items() if (ops := [o for o in every if o not in provided])}
    if missing:
        lines = [f'the package needs the plugin "{name}", for {listing(ops)}' for name, ops in missing.items()]
        raise NpumakeError(
            "\n".join(lines) + "\n  a package holds no code: install the plugin or, if it is a file, give its path:  "
            f"--plugin, or npumake.load(path, plugins={list(missing)!r})"
        )
