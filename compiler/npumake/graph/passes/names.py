"""Gives every node and tensor a name of its own, and strips what exporters note of their host."""

import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass


def name_nodes(model: ir.Model) -> None:
    """Give each node a unique name. An unnamed node takes its first output's, and only repeats are changed."""
    taken = {node.name for node in model.graph.all_nodes()}
    seen: set[str] = set()
    for index, node in enumerate(model.graph.all_nodes()):
        if not node.name or node.name in seen:
            name = f"{node.name}#{index}" if node.name else f"{node.op_type}:{node.outputs[0].name}"
            while name in taken:
                name += "#"
            node.name = name
            taken.add(name)
        seen.add(node.name)
    NameFixPass()(model)


def strip_notes(model: ir.Model) -> None:
    ClearMetadataAndDocStringPass()(model)
    model.metadata_props.clear()
    model.doc_string, model.domain, model.model_version = None, None, None
    model.producer_name, model.producer_version = "npumake", None
    model.graph.name = "graph"
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)):
            value.metadata_props.clear()
            value.doc_string = None
