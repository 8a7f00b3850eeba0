"""Joins a job's segments into one QDQ model, which has the source's inputs and outputs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx import helper
from onnx_ir.passes import common

from npumake.graph.interface import TensorType
from npumake.graph.model import Graph
from npumake.graph.passes.convert import freeze, thaw
from npumake.graph.passes.names import name_nodes
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.device import DeviceJob
from npumake.toolchains.qdq.opsets import body_in_opset, can_lower, in_opset
from npumake.toolchains.qdq.pairs import least_opset
from npumake.toolchains.qdq.style import QdqStyle


def restated_bodies(job: DeviceJob, style: QdqStyle) -> list[PerTensorGraph]:
    """The NPU's segments, in the opset that the whole model will have."""
    return [body_in_opset(body, opset_for(job, style)) for body in job.bodies]


def around(job: DeviceJob, bodies: Sequence[Graph]) -> Graph:
    """The whole model, with these graphs as its NPU segments, and the job's CPU segments in their opset."""
    opset, remaining = bodies[0].opset, iter(bodies)
    parts = [in_opset(each, opset) if isinstance(each, Graph) else next(remaining) for each in job.segments]
    return _joined(parts, job.inputs, job.outputs)


def opset_for(job: DeviceJob, style: QdqStyle) -> int:
    opset, highest = max(max(body.graph.opset, least_opset(body, style)) for body in job.bodies), style.highest_opset
    if highest is None or opset <= highest:
        return opset
    graphs = [each if isinstance(each, Graph) else each.graph for each in job.segments]
    return highest if all(can_lower(each, highest) for each in graphs) else opset


def _joined(parts: Sequence[Graph], inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Graph:
    models = [thaw(part) for part in parts]
    declared = {value.name: value for model in models for value in model.graph.inputs}
    ports = {each.name: _input(each, declared.get(each.name)) for each in inputs}
    opsets = {domain: version for model in models for domain, version in model.opset_imports.items()}
    graph = ir.Graph(list(ports.values()), [], nodes=[], opset_imports=opsets, name="graph")
    taken = {*ports, *(tensor.name for part in parts for tensor in part.outputs)}
    for part in (model.graph for model in models):
        for value in part.inputs:
            value.replace_all_uses_with(ports[str(value.name)], replace_graph_outputs=True)
        nodes, constants, results = list(part), list(part.initializers.values()), list(part.outputs)
        part.outputs.clear()
        part.initializers.clear()
        part.remove(nodes)
        # Segments may share a constant, or have made up the same name.
        for value in (*constants, *(value for node in nodes for value in node.outputs if value.name)):
            while value.name in taken and value not in results:
                value.name = f"{value.name}_"
            taken.add(str(value.name))
        for value in constants:
            graph.register_initializer(value)
        graph.extend(nodes)
        ports |= {str(value.name): value for value in results}
    graph.outputs.extend(ports[each.name] for each in outputs)
    model = ir.Model(graph, ir_version=0, producer_name="npumake")
    common.RemoveUnusedOpsetsPass()(model)
    imports = [helper.make_opsetid(*each) for each in model.opset_imports.items()]
    model.ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    notes = (each for part in parts for each in part.metadata.items())
    model.metadata_props.update((key, value) for key, value in notes if not key.startswith("npumake."))
    name_nodes(model)
    return freeze(model)


def _input(port: TensorType, declared: ir.Value | None) -> ir.Value:
    if declared is not None:
        return ir.Value(name=port.name, type=declared.type, shape=declared.shape)
    kind = ir.TensorType(ir.DataType.from_numpy(np.dtype(port.dtype)))
    return ir.Value(name=port.name, type=kind, shape=None if port.shape is None else ir.Shape(port.shape))
