"""The ONNX front end."""

from npumake.frontends.converted import Converted
from npumake.frontends.source.source import Source
from npumake.graph.storage import load_graph


def convert(source: Source) -> Converted:
    """Needs no reference: every import is checked against its converted graph, in onnxruntime."""
    return Converted(load_graph(source.path))
