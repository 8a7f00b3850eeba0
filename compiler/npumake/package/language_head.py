"""A language model's CPU head as a package holds it: for any count of tokens, and with a small embedding table."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from npumake.graph.language import EMBEDDING
from npumake.graph.storage import beside
from npumake.package.segments import CpuSegment


def language_head(head: CpuSegment) -> CpuSegment:
    """Open the head's sizes, and store each embedding row as bytes and one scale, in a quarter of the room."""
    graph = head.graph()
    proto, table = graph.proto.graph, graph.tensors[EMBEDDING].array
    del proto.value_info[:]
    for port in (*proto.input, *proto.output):
        for size in port.type.tensor_type.shape.dim:
            size.Clear()
    scale = np.maximum(np.maximum(table.max(1, keepdims=True), -table.min(1, keepdims=True)) / 127, np.float32(1e-30))
    held = {f"{EMBEDDING}.bytes": np.rint(table / scale).astype(np.int8), f"{EMBEDDING}.scale": scale}
    kept = [each for each in proto.initializer if each.name != EMBEDDING]
    del proto.initializer[:], proto.node[:]
    proto.initializer.extend([*kept, *(beside(name, array) for name, array in held.items())])
    for node in head.graph().nodes:
        if node.inputs[0].name != EMBEDDING:
            proto.node.append(node.proto)
            continue
        proto.node.extend(helper.make_node("Gather", [name, node.inputs[1].name], [f"{name}.rows"]) for name in held)
        proto.node.append(
            helper.make_node("Cast", [f"{EMBEDDING}.bytes.rows"], [f"{EMBEDDING}.rows"], to=onnx.TensorProto.FLOAT)
        )
        proto.node.append(helper.make_node("Mul", [f"{EMBEDDING}.rows", f"{EMBEDDING}.scale.rows"], [node.output.name]))
    weights = {name: array for name, array in head.weights.items() if name != EMBEDDING} | held
    return replace(head, model=graph.proto.SerializeToString(), weights=weights)
