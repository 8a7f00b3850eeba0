"""Which uint8 inputs reach the NPU as they are, so that the first layer's weights and bias do the normalizing."""

from npumake.errors import warn
from npumake.graph.mblt import Mblt
from npumake.graph.model import Tensor
from npumake.lowering.encodings import encodings
from npumake.lowering.network.encoding import Encoding
from npumake.quantize.calibrate.statistics import Statistics


def fused_inputs(mblt: Mblt, statistics: Statistics) -> dict[str, Encoding]:
    fused = {}
    for name, pixels in statistics.pixels.items():
        if obstacle := _obstacle(mblt, mblt.graph.tensors[name], statistics):
            otherwise = (
                "the host normalizes uint8 pixels instead"
                if mblt.cpu_offload or mblt.graph.tensors[name] in mblt.body.inputs
                else "without cpu_offload, the package takes the NPU body's float inputs instead"
            )
            warn(f'the normalization of "{name}" is not fused: {obstacle}\n  {otherwise}')
        else:
            fused[name] = pixels.encoding
    return fused


def _obstacle(mblt: Mblt, tensor: Tensor, statistics: Statistics) -> str | None:
    pixels = statistics.pixels[tensor.name]
    if tensor not in mblt.body.inputs:
        return "the first layer runs on the CPU"
    if not statistics.samples or tensor in encodings(mblt.graph):
        return "the model came quantized, with its own scale for it"
    if not all(0 <= zero <= 255 for zero in pixels.zero):
        return "its mean is no grey level from 0 to 255"
    seen, (low, high) = statistics.tensors[tensor.name], pixels.ends
    if max(low - seen.lows.min(), seen.highs.max() - high) > 2 * max(pixels.scale):
        return f"the samples go past {low:.4g} to {high:.4g}, which is all that pixels can give"
    return None
