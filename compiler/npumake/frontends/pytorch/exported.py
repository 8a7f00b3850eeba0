"""Converts a torch.export program."""

from collections.abc import Mapping
from tempfile import TemporaryFile
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from npumake.errors import NpumakeError
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.archive import require_archive
from npumake.frontends.pytorch.call import to_tensors
from npumake.frontends.pytorch.exporter import export
from npumake.frontends.pytorch.program_file import copy_plain_program
from npumake.frontends.pytorch.results import named_tensors, to_arrays
from npumake.frontends.source.source import Source
from npumake.numerics import Array


def convert(source: Source) -> Converted:
    require_archive(source, "exported")
    remedy = f"copy it again, or export it again with PyTorch {torch.__version__}"
    # An open file, since the loader takes only a path that ends in .pt2.
    with (
        reported(f"{source}: cannot be loaded", remedy),
        source.path.open("rb") if source.trust_remote_code else TemporaryFile() as file,
    ):
        if not source.trust_remote_code:
            copy_plain_program(source, file)
            file.seek(0)
        program = torch.export.load(file)
    return convert_program(source, program)


def convert_program(source: Source, program: Any) -> Converted:
    if any(getattr(node.meta.get("val"), "dtype", None) == torch.bfloat16 for node in program.graph.nodes):
        raise NpumakeError(
            f"{source}: computes in bfloat16, which onnxruntime cannot run\n"
            "  export it again, from  model.float()  and float32 examples"
        )
    signature = program.graph_signature
    arguments = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    results = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    inputs = [each.name for each in arguments if isinstance(each, TensorArgument)]
    stand_ins = [torch.empty(0) if isinstance(each, TensorArgument) else None for each in results]
    outputs = list(named_tensors(pytree.tree_unflatten(stand_ins, program.call_spec.out_spec), inputs))
    module = program.module()

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        tensors = to_tensors(feeds)
        flat = [tensors[each.name] if isinstance(each, TensorArgument) else each.value for each in arguments]
        by_place, by_name = pytree.tree_unflatten(flat, program.call_spec.in_spec)
        with torch.no_grad():
            return to_arrays(named_tensors(module(*by_place, **by_name), inputs))

    return Converted(export(source, program, (), inputs, outputs), Reference("PyTorch", run))
