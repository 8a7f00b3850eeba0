"""Runs a package's segments in turn: the CPU head, the simulated body and the CPU tail."""

from collections.abc import Mapping

from npumake.errors import NpumakeError, listing
from npumake.graph.custom import providers
from npumake.graph.session import Session
from npumake.numerics import Array
from npumake.package.mxq import Package
from npumake.package.segment import Segment
from npumake.toolchains.registry import toolchain_of


class Executor:
    """Several threads may call `run` at once, and then share the `threads`."""

    def __init__(self, package: Package, threads: int = 1) -> None:
        if package.language:
            raise NpumakeError("the package is a language model\n  use  npumake generate,  or  npumake.load  in Python")
        _require_plugins(package)
        self._head, self._tail = _session(package.head), _session(package.tail)
        runner = toolchain_of(package.target).runner(package.body, package.target, threads)
        if runner is None:
            raise NpumakeError(f"nothing here can run a package for {package.target.name}\n  run it on that device")
        self._body = runner

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Gives the inputs, the outputs and every tensor that passes between segments."""
        tensors = dict(inputs)
        if self._head:
            tensors |= self._head.run(tensors)
        tensors |= self._body.run(tensors)
        if self._tail:
            tensors |= self._tail.run(tensors)
        return tensors


def _session(segment: Segment | None) -> Session | None:
    return None if segment is None else Session(segment.graph())


def _require_plugins(package: Package) -> None:
    """Any plugin that runs an operator will do, whatever its name."""
    provided = {op for part in (package.head, package.tail) if part and part.plugins for op in providers(part.graph())}
    missing = {name: ops for name, every in package.plugins.items() if (ops := [o for o in every if o not in provided])}
    if missing:
        lines = [f'the package needs the plugin "{name}", for {listing(ops)}' for name, ops in missing.items()]
        raise NpumakeError(
            "\n".join(lines) + "\n  a package holds no code: install the plugin or, if it is a file, give its path:  "
            f"--plugin, or npumake.load(path, plugins={list(missing)!r})"
        )
