"""Shape inference from scratch, since exporters leave shapes that are stale or tied to other input sizes."""

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass


def infer_shapes(model: ir.Model) -> None:
    """Infer every shape afresh. The source's own are kept only for operators that ONNX has no inference for."""
    for node in model.graph.all_nodes():
        if onnx.defs.has(node.op_type, node.domain):
            for value in node.outputs:
                value.shape = None
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
