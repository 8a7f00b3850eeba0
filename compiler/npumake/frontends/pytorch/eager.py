"""Converts a `torch.nn.Module`."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError
from npumake.frontends.converted import Converted
from npumake.frontends.pytorch.call import Call, call_for, to_tensors
from npumake.frontends.pytorch.exported import convert_program
from npumake.frontends.pytorch.exporter import export
from npumake.frontends.pytorch.module_run import Flat, evaluating, reference_for
from npumake.frontends.pytorch.script import convert_script
from npumake.frontends.source.source import InMemory, Source
from npumake.numerics import Array


def convert_object(source: InMemory) -> Converted:
    if isinstance(source.module, torch.export.ExportedProgram):
        if source.examples is not None:
            raise ConfigError(f"{source}: has its own example inputs\n  remove example_inputs")
        return convert_program(source, source.module)
    return convert_module(source, source.module, source.inputs)


def convert_module(
    source: Source, module: Any, inputs: Mapping[str, InputSetting], examples: Mapping[str, Array] | None = None
) -> Converted:
    """Export a module without changing it. `examples` are for the inputs that random values do not suit."""
    if not isinstance(module, torch.nn.Module):
        raise ConfigError(
            f"{source}: gives a {type(module).__name__}, not a torch.nn.Module\n  give the network itself"
        )
    module = prepared(module)
    if isinstance(module, torch.jit.ScriptModule):
        return convert_script(source, module)
    call = module_call(source, module, inputs, examples or {})
    reference, outputs = reference_for(source, module, call)
    reference = replace(reference, examples=examples) if examples else reference
    with evaluating(module):
        graph = export(source, Flat(module, call), [*call.tensors.values()], [*call.tensors], outputs, Flat.PREFIX)
    return Converted(graph, reference, call.settings(inputs))


def module_call(source: Source, module: Any, inputs: Mapping[str, InputSetting], examples: Mapping[str, Array]) -> Call:
    call = call_for(source, list(inspect.signature(module.forward).parameters.values()), inputs)
    return replace(call, arguments={**call.arguments, **to_tensors(examples)})


def prepared(module: Any) -> Any:
    """The network itself, in float32 on the CPU. It is a copy only if it had to be converted."""
    return _float32_on_cpu(_unwrapped(module))


def _unwrapped(module: Any) -> Any:
    """Strip the wrappers that torch.compile and data parallelism put around a network."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _float32_on_cpu(module: Any) -> Any:
    tensors = (*module.parameters(), *module.buffers())
    if all(each.is_cpu and (each.dtype == torch.float32 or not each.is_floating_point()) for each in tensors):
        return module
    return copy.deepcopy(module).cpu().float()
