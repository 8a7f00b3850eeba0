"""Loads and converts traced and scripted modules."""

from dataclasses import replace
from functools import partial
from inspect import Parameter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from npumake.config.settings import InputSetting
from npumake.errors import NpumakeError
from npumake.frontends.converted import Converted
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.archive import require_archive
from npumake.frontends.pytorch.call import Call, call_for
from npumake.frontends.pytorch.exporter import OPSET, export
from npumake.frontends.pytorch.module_run import Flat, evaluating, reference_for
from npumake.frontends.source.source import InMemory, Source
from npumake.graph.model import Graph
from npumake.graph.storage import load_graph


def load_script(source: Source) -> Any:
    require_archive(source, "script")
    with reported(f"{source}: cannot be loaded", "copy it again, or save it again with torch.jit.save"):
        module = torch.jit.load(source.path, map_location="cpu", _restore_shapes=True)
    return module.float()


def convert_script(source: Source, module: Any) -> Converted:
    declared = module.forward.schema.arguments[1:]
    parameters = [
        Parameter(
            each.name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default_value if each.has_default_value() else Parameter.empty,
        )
        for each in declared
    ]
    inputs = _with_traced(source, module, [each.name for each in parameters])
    call = call_for(source, parameters, inputs)
    reference, outputs = reference_for(source, module, call)
    with evaluating(module), torch.jit.optimized_execution(False):
        try:
            graph = _translated(source, module, call, outputs, len(parameters))
        except NpumakeError as refusal:
            try:
                graph = _recorded(source, module, call, outputs)
            except Exception:
                raise refusal from refusal.__cause__  # The first names the operator that is at fault.
    return Converted(graph, reference, call.settings(inputs))


def _translated(source: Source, module: Any, call: Call, outputs: list[str], parameters: int) -> Graph:
    """Export by the TorchScript exporter, which keeps the weights' names and value-dependent control flow."""
    tensors, remedy = tuple(call.tensors.values()), "rewrite that part, or give the network as a factory"
    with TemporaryDirectory() as folder, reported(f"{source}: PyTorch cannot export it", remedy):
        # The exporter would make inputs of the other arguments, and one sequence of a list.
        if len(tensors) < parameters or "List[" in module.forward.schema.returns[0].type.annotation_str:
            module = torch.jit.trace(Flat(module, call), tensors, check_trace=False)
        file = Path(folder, "model.onnx")  # Over 2 GB, the weights go beside it.
        names = {"input_names": list(call.tensors), "output_names": outputs}
        torch.onnx.export(module, tensors, str(file), opset_version=OPSET, dynamo=False, **names)
        return load_graph(file)


def _recorded(source: Source, module: Any, call: Call, outputs: list[str]) -> Graph:
    """Export by torch.export, from the operators that one run calls. It takes dicts, lists and more operators."""
    # Behind a function, the module's weights are plain constants: torch.export refuses them as parameters.
    # It is the compiled method, since the export would put a layer's Python source in the place of `forward`.
    forward = partial(module._c._get_method("forward"))
    with torch.enable_grad():  # The one switch that keeps scripted attention from its fused kernels.
        program = torch.export.export(Flat(forward, call), tuple(call.tensors.values()))
    aten = torch.ops.aten  # A trace holds a private form of the convolution, with four more flags.
    program = program.run_decompositions({aten._convolution.default: lambda *args: aten.convolution(*args[:9])})
    return export(source, program, (), [*call.tensors], outputs)


def _with_traced(source: Source, module: Any, names: list[str]) -> dict[str, InputSetting]:
    """Fill in the user's input settings with the sizes and types that a trace remembers of its examples."""
    inputs = dict(source.inputs)
    if isinstance(source, InMemory) and source.examples is not None:
        return inputs
    if len(names) == len(inputs) == 1:
        names = list(inputs)
    for name, value in zip(names, list(module.graph.inputs())[1:], strict=True):
        kind, setting = value.type(), inputs.get(name, InputSetting())
        if isinstance(kind, torch.TensorType) and kind.sizes() is not None:
            dtype = str(kind.dtype()).removeprefix("torch.") if not kind.dtype().is_floating_point else "float32"
            shape = kind.sizes() if setting.shape is None else setting.shape
            inputs[name] = replace(setting, shape=shape, dtype=setting.dtype or dtype)
    return inputs
