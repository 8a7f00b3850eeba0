"""Finds the nodes whose amount of work depends on the values of the model's inputs."""

import onnx

from npumake.graph.custom import is_built_in
from npumake.graph.model import Graph, Node, subgraphs

_SIZED_BY_ANY_INPUT = {
    *("AffineGrid", "BlackmanWindow", "Compress", "ConstantOfShape", "HammingWindow", "HannWindow", "ImageDecoder"),
    *("MelWeightMatrix", "NonMaxSuppression", "NonZero", "Range", "StringNormalizer", "StringSplit", "Tokenizer"),
    *("BeamSearch", "BifurcationDetector", "ConvTransposeWithDynamicPads", "DynamicTimeWarping", "GreedySearch"),
    *("Sampling", "Unique", "WhisperBeamSearch"),
}
_SIZED_BY_LATER_INPUTS = {
    *("CenterCropPad", "Col2Im", "CropAndResize", "DFT", "DynamicSlice", "Expand", "ExpandDims", "MaxUnpool", "OneHot"),
    *("Pad", "Reshape", "Resize", "STFT", "SequenceAt", "SequenceErase", "SequenceInsert", "Slice", "Split"),
    *("SplitToSequence", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"),
}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def data_dependent_nodes(graph: Graph) -> set[Node]:
    """The nodes whose shapes, branch or count of iterations may differ from one sample to the next.

    A shape that ONNX cannot infer need not be one of these: it may follow from the inputs' shapes alone.
    """
    flow = _Flow(graph)
    while True:  # A loop carries what varies back to the start of its body.
        before = len(flow.values), len(flow.shapes)
        found = {node for node in graph.nodes if flow.visit(node.proto)}
        if before == (len(flow.values), len(flow.shapes)):
            return found


class _Flow:
    """The names of the tensors whose values vary with the data, and of those whose shapes do."""

    def __init__(self, graph: Graph) -> None:
        self.values, self.shapes = {tensor.name for tensor in graph.inputs}, set[str]()
        self._static = {name for name, tensor in graph.tensors.items() if tensor.is_static}
        self._opset = graph.opset

    def visit(self, node: onnx.NodeProto) -> bool:
        """Mark the node's outputs, and return whether its work varies."""
        bodies = [self._visit_body(node, body) for body in subgraphs(node)]
        reshaped = not self.shapes.isdisjoint(node.input)
        varies = reshaped or any(bodies) or not self.values.isdisjoint(self._deciding(node))
        read = [*node.input, *(each.name for body in subgraphs(node) for each in body.output)]
        reads_values = node.op_type not in ("Shape", "Size") and not self.values.isdisjoint(read)
        written = set(filter(None, node.output))
        if varies or reads_values or node.op_type.startswith(_RANDOM):
            self.values |= written
        if varies:
            self.shapes |= written - self._static
        return varies

    def _deciding(self, node: onnx.NodeProto) -> list[str]:
        """The tensors whose values decide the node's shapes or its control flow."""
        if node.op_type == "Loop":
            return [*node.input[:2], *(body.output[0].name for body in subgraphs(node))]
        if node.op_type == "If":
            return [*node.input]
        if self._static.issuperset(node.output):
            return []
        if node.op_type in _SIZED_BY_ANY_INPUT or not is_built_in(node, self._opset):
            return [*node.input]
        return node.input[1:] if node.op_type in _SIZED_BY_LATER_INPUTS or node.op_type.startswith("Reduce") else []

    def _visit_body(self, node: onnx.NodeProto, body: onnx.GraphProto) -> bool:
        inputs, outputs = ([each.name for each in ports] for ports in (body.input, body.output))
        carried = inputs[1:] if node.op_type == "Loop" else inputs
        for source, name in (*zip(node.input, inputs, strict=False), *zip(outputs, carried, strict=False)):
            for varying in (self.values, self.shapes):
                if source in varying:
                    varying.add(name)
        visited = [self.visit(each) for each in body.node]
        return any(visited) or not self.shapes.isdisjoint(outputs)
