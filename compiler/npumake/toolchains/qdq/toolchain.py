"""The QDQ toolchain: ONNX with QuantizeLinear and DequantizeLinear nodes, which most runtimes load."""

from npumake.graph.model import Graph
from npumake.quantize.quantized_graph import QuantizedGraph
from npumake.toolchains.interface import Toolchain
from npumake.toolchains.qdq.writer import qdq_graph


class QdqToolchain(Toolchain[QuantizedGraph, Graph]):
    def emit(self, job: QuantizedGraph) -> Graph:
        return qdq_graph(job)


TOOLCHAIN = QdqToolchain()
