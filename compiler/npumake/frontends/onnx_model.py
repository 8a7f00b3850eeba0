"""The ONNX front end."""

from npumake.config.source import Source
from npumake.frontends.converted import Converted
from npumake.graph.storage import load_graph


def convert(source: Source) -> Converted:
    """Needs no reference: every import is checked against its converted graph, in onnxruntime."""
    return Converted(load_graph(source.path))
