"""PyTorch's own ONNX exporter."""

from collections.abc import Sequence
from typing import Any

import torch

from npumake.errors import NpumakeError
from npumake.frontends.framework_errors import cause_of
from npumake.frontends.source.source import Source
from npumake.graph.model import Graph
from npumake.graph.passes.convert import freeze

OPSET = 18
"""The one that the exporter's operators are written in, so that no version converter runs."""


def export(
    source: Source, model: Any, tensors: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str], prefix: str = ""
) -> Graph:
    """Export a network to ONNX. `prefix` is what a wrapper has put before the names of the weights."""
    if not outputs:
        raise NpumakeError(
            f"{source}: returns no tensor\n  have its forward return tensors, or a tuple or dict of them"
        )
    try:
        program = torch.onnx.export(
            model,
            tuple(tensors),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:  # The outer error is a page of advice on filing a report.
        cause: BaseException = error
        while cause.__cause__ and isinstance(cause, torch.onnx.OnnxExporterError):
            cause = cause.__cause__
        raise NpumakeError(
            f"{source}: PyTorch cannot export it: {cause_of(cause)}\n"
            "  rewrite that part; where Python branches on a tensor's values, use torch.cond or torch.jit.script"
        ) from error
    graph = program.model.graph
    taken = {value.name for value in (*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs))}
    for weight in list(graph.initializers.values()):
        name = weight.name.removeprefix(prefix)
        if name not in taken and name not in graph.initializers:
            weight.name = name
    return freeze(program.model)
