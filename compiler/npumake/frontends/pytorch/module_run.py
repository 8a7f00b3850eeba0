"""Runs a PyTorch module on named tensors: as the reference of the import check, and for the exporters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from npumake.errors import listing
from npumake.frontends.converted import Reference
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.call import Call, to_tensors
from npumake.frontends.pytorch.results import named_tensors, to_arrays
from npumake.frontends.source.source import InMemory, Source
from npumake.numerics import Array


def reference_for(source: Source, module: Any, call: Call) -> tuple[Reference, list[str]]:
    """Return the module as the import check's reference, and its outputs' names, which a first run finds."""

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        with evaluating(module):
            return to_arrays(named_tensors(call.of(module, to_tensors(feeds)), call.arguments))

    examples = to_arrays(call.tensors)
    shown = listing(f"{name} {array.dtype}{list(array.shape)}" for name, array in examples.items())
    with reported(f"{source}: does not run on {shown}", "check each input's shape and dtype"):
        outputs = list(run(examples))
    # Floats are made up afresh: an example is often zeros, and an export that has baked its example in must fail.
    integers = {name: array for name, array in examples.items() if array.dtype.kind != "f"}
    return Reference("PyTorch", run, examples=integers if isinstance(source, InMemory) else {}), outputs


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    training = [each for each in module.modules() if getattr(each, "training", False)]
    fused = torch.backends.mha.get_fastpath_enabled()
    with suppress(NotImplementedError):  # The module of an exported program has no modes.
        module.eval()
    torch.backends.mha.set_fastpath_enabled(False)  # The fused kernels of attention have no ONNX form.
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        for each in training:
            each.training = True


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Wraps a network so that it takes and returns plain tensors, in a known order."""

    PREFIX = "network."

    def __init__(self, network: Any, call: Call) -> None:
        super().__init__()
        self.network, self.call, self.names, self.training = network, call, list(call.tensors), False

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        result = self.call.of(self.network, dict(zip(self.names, tensors, strict=True)))
        return tuple(named_tensors(result, self.call.arguments).values())
