"""The ONNX front end."""

from npumake.frontends.converted import Converted
from npumake.frontends.source.source import Source
from npumake.graph.storage import load_graph


def convert(source: Source) -> Converted:
    """Load an ONNX model. It needs no reference, since every import is checked against this graph in onnxruntime."""
    return Converted(load_graph(source.path))
