"""Converts a `torch.nn.Module`."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, listing
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.call import Call, call_for, to_tensors
from npumake.frontends.pytorch.exporter import export
from npumake.frontends.pytorch.results import named_tensors, to_arrays
from npumake.frontends.source.source import InMemory, Source
from npumake.numerics import Array


def convert_object(source: InMemory) -> Converted:
    if isinstance(source.module, torch.export.ExportedProgram):
        from npumake.frontends.pytorch.exported import convert_program

        if source.examples is not None:
            raise ConfigError(f"{source}: has its own example inputs\n  remove example_inputs")
        return convert_program(source, source.module)
    return convert_module(source, source.module, source.inputs)


def convert_module(
    source: Source, module: Any, inputs: Mapping[str, InputSetting], examples: Mapping[str, Array] | None = None
) -> Converted:
    """Leaves `module` as it was. `examples` are for inputs that made-up values do not suit."""
    if not isinstance(module, torch.nn.Module):
        raise ConfigError(
            f"{source}: gives a {type(module).__name__}, not a torch.nn.Module\n  give the network itself"
        )
    module = _float32_on_cpu(_unwrapped(module))
    if isinstance(module, torch.jit.ScriptModule):
        from npumake.frontends.pytorch.script import convert_script

        return convert_script(source, module)
    call = call_for(source, list(inspect.signature(module.forward).parameters.values()), inputs)
    call = replace(call, arguments={**call.arguments, **to_tensors(examples or {})})
    reference, outputs = reference_for(source, module, call)
    reference = replace(reference, examples=examples) if examples else reference
    with evaluating(module):
        graph = export(source, Flat(module, call), [*call.tensors.values()], [*call.tensors], outputs, Flat.PREFIX)
    return Converted(graph, reference, call.settings(inputs))


def reference_for(source: Source, module: Any, call: Call) -> tuple[Reference, list[str]]:
    """Also gives the outputs' names, which takes a first run."""

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        with evaluating(module):
            return to_arrays(named_tensors(call.of(module, to_tensors(feeds)), call.arguments))

    examples = to_arrays(call.tensors)
    shown = listing(f"{name} {array.dtype}{list(array.shape)}" for name, array in examples.items())
    with reported(f"{source}: does not run on {shown}", "check each input's shape and dtype"):
        outputs = list(run(examples))
    # Floats are made up afresh: an example is often zeros, and an export that has baked its example in must fail.
    given = {name: array for name, array in examples.items() if array.dtype.kind != "f"}
    return Reference("PyTorch", run, examples=given if isinstance(source, InMemory) else {}), outputs


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    training = [each for each in module.modules() if getattr(each, "training", False)]
    fused = torch.backends.mha.get_fastpath_enabled()
    with suppress(NotImplementedError):  # The module of an exported program has no modes.
        module.eval()
    torch.backends.mha.set_fastpath_enabled(False)  # The fused kernels of attention have no ONNX form.
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        for each in training:
            each.training = True


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives plain tensors, in a known order."""

    PREFIX = "network."

    def __init__(self, network: Any, call: Call) -> None:
        super().__init__()
        self.network, self.call, self.names, self.training = network, call, list(call.tensors), False

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        result = self.call.of(self.network, dict(zip(self.names, tensors, strict=True)))
        return tuple(named_tensors(result, self.call.arguments).values())


def _unwrapped(module: Any) -> Any:
    """From what torch.compile and data parallelism put around a network."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _float32_on_cpu(module: Any) -> Any:
    tensors = (*module.parameters(), *module.buffers())
    if all(each.is_cpu and (each.dtype == torch.float32 or not each.is_floating_point()) for each in tensors):
        return module
    return copy.deepcopy(module).cpu().float()
