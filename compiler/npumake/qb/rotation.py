"""The file of SpinQuant's rotation, by which the vendor's scripts multiply a language model's embeddings."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from npumake.errors import warn
from npumake.files import replacing
from npumake.graph.language import Decoder

if TYPE_CHECKING:
    from npumake.graph.model import Graph

FILE = Path("spinWeight/model/R1/global_rotation.pth")


def write_rotation(graph: "Graph") -> None:
    """Write the identity, since npumake rotates nothing, as a TorchScript module's only parameter."""
    from npumake.graph.embedded import lookup_of

    if not (decoder := Decoder.of(graph.metadata)):
        return
    if not find_spec("torch"):
        warn(f"{FILE}: is not written, since PyTorch is missing\n  give the package the embeddings as they are")
        return
    import torch

    width = graph.tensors[decoder.embeddings].shape[1] if decoder.embeddings else lookup_of(graph, decoder.tokens)[1]
    module = torch.nn.Module()
    module.rotation = torch.nn.Parameter(torch.eye(width), requires_grad=False)
    with warnings.catch_warnings(action="ignore"), replacing(FILE) as file:  # PyTorch has deprecated TorchScript.
        torch.jit.save(torch.jit.script(module), file)
    warn(f"{FILE}: is the identity, since npumake rotates no weights")
