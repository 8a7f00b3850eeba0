"""The Darknet front end: a .cfg and its .weights, read without Darknet."""

from functools import partial

from npumake.config.preprocessing import ColorStep, LetterboxStep, NormalizeStep, PreprocessingStep, ResizeStep
from npumake.files import canonical_json
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.darknet.boxes import add_decoding, add_nms
from npumake.frontends.darknet.direct import run_directly
from npumake.frontends.darknet.network import DarknetNetwork
from npumake.frontends.darknet.parsing import read_network
from npumake.frontends.darknet.to_onnx import NetworkWriter, lower
from npumake.frontends.darknet.weights import read_weights
from npumake.frontends.source.source import Source
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.interface import DECODING


def convert(source: Source) -> Converted:
    assert source.weights, "a Darknet source always names its weights"
    network = read_network(source)
    weights = read_weights(source.weights, network, source.path.name)
    writer = NetworkWriter(network)
    outputs, metadata = lower(writer, network, weights), _preprocessing(network).metadata
    if source.decode:
        first = len(writer.graph)
        outputs = add_decoding(writer, network, outputs)
        outputs = [add_nms(writer, network, outputs[0], outputs[1], source.nms)] if source.nms else outputs
        metadata[DECODING] = canonical_json([node.name for node in writer.graph][first:]).decode()
    reference = Reference("a direct reading of its layers", partial(run_directly, network, weights))
    return Converted(writer.finished(outputs), reference, metadata=metadata)


def _preprocessing(network: DarknetNetwork) -> BundledPreprocessing:
    """Return the steps that do to a photo what Darknet does."""
    channels, height, width = network.input.size
    letterbox = LetterboxStep(height, width, pad_value=128, interpolation="darknet")
    fitting = letterbox if network.letterbox else ResizeStep(height=height, width=width, interpolation="darknet")
    steps: list[PreprocessingStep] = [fitting, ColorStep("gray" if channels == 1 else "rgb"), NormalizeStep(divide=255)]
    return BundledPreprocessing(steps if channels in (1, 3) else [])
