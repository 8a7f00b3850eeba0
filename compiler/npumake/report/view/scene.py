"""All that the page shows of an MBLT, as JSON data. Vertices and tensors refer to each other by index."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from npumake.graph.mblt import Mblt
from npumake.graph.model import Node, Tensor
from npumake.partition.report import partition_report
from npumake.report.partition import segment_title
from npumake.report.view.layout import Wire, lay_out
from npumake.report.view.values import attribute_text, edge_text, tensor_text

Entry = dict[str, Any]


def scene_of(mblt: Mblt, title: str) -> Entry:
    graph, report = mblt.graph, partition_report(mblt).to_json()
    placed = dict(zip(graph.nodes, report.pop("nodes"), strict=True))
    report["segments"] = [each | {"title": segment_title(each["name"])} for each in report["segments"]]
    nodes = [node for segment in mblt.segments for node in segment.nodes]
    used = [*graph.inputs, *(t for node in nodes for t in node.inputs + node.captures + node.outputs), *graph.outputs]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(used))}
    vertices = [
        *(_port("input", tensor, [], [numbers[tensor]]) for tensor in graph.inputs),
        *(placed[node] | _node(node, numbers) for node in nodes),
        *(_port("output", tensor, [numbers[tensor]], []) for tensor in graph.outputs),
    ]
    tensors = [{"name": t.name, "type": tensor_text(t), "constant": t.is_constant} for t in numbers]
    wires = _wires(vertices)
    bands = ["input", *(segment.name for segment in mblt.segments), "output"]
    after_a_segment = range(2, len(bands) - 1)
    layout = lay_out([bands.index(vertex["segment"]) for vertex in vertices], list(wires.values()), after_a_segment)
    for vertex, (column, row) in zip(vertices, layout.vertices, strict=True):
        vertex |= {"column": column, "row": row}
    by_number = list(numbers)
    for (number, wire), trunk in zip(wires.items(), layout.trunks, strict=True):
        label = edge_text(by_number[number])
        tensors[number] |= {"source": wire.source, "targets": wire.targets, "trunk": trunk, "label": label}
    return {"title": title, "report": report, "vertices": vertices, "tensors": tensors}


def _node(node: Node, numbers: Mapping[Tensor, int]) -> Entry:
    return {
        "inputs": [numbers[tensor] for tensor in node.inputs + node.captures],
        "outputs": [numbers[tensor] for tensor in node.outputs],
        "attributes": [(attribute.name, attribute_text(attribute)) for attribute in node.proto.attribute],
    }


def _port(side: str, tensor: Tensor, inputs: list[int], outputs: list[int]) -> Entry:
    ends = {"inputs": inputs, "outputs": outputs}
    return {"name": tensor.name, "op": side, "segment": side, "attributes": [], "reasons": [], **ends}


def _wires(vertices: list[Entry]) -> dict[int, Wire]:
    """Give a wire, by tensor number, to each tensor that one vertex makes and another reads."""
    readers = defaultdict(list)
    for index, vertex in enumerate(vertices):
        for tensor in dict.fromkeys(vertex["inputs"]):
            readers[tensor].append(index)
    return {
        tensor: Wire(index, tuple(readers[tensor]))
        for index, vertex in enumerate(vertices)
        for tensor in vertex["outputs"]
        if readers[tensor]
    }
