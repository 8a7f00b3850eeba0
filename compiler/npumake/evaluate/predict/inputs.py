"""Prepares samples for a package as its build did, from nothing but the package."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from npumake.config.preprocessing import TokenizeStep, steps_of_kind
from npumake.config.settings import Settings
from npumake.data.find import is_photo, is_text
from npumake.data.samples import Reader
from npumake.errors import ConfigError, warn
from npumake.files import canonical_json
from npumake.graph.feedback import feedback_metadata
from npumake.graph.interface import FIXED_INPUTS
from npumake.graph.model import Graph
from npumake.hub import PREFIX
from npumake.package.contents import Package


def reader_for(package: Package, tokenizer: str | None, files: Sequence[Path]) -> Reader:
    """Make the reader of a package's samples. `tokenizer` locates the file that the package only names."""
    steps, sentences = package.preprocessing, any(map(is_text, files))
    if package.lacks_cpu_head:
        if raw := [file for file in files if is_photo(file) or is_text(file)]:
            raise ConfigError(
                f"{raw[0]}: must go through the model's CPU head, which the package was built without\n"
                "  build it with  cpu_offload: true,  or give arrays of the package's own inputs"
            )
        return Reader(_outline(package), Settings())
    if steps and package.lacks_cpu_head is None:
        warn(
            "the package was built without cpu_offload, so any CPU head or tail of the model is not run\n"
            "  if it has a head, give arrays that have been through it"
        )
    named = next((step.name or "" for step in steps_of_kind(TokenizeStep, steps)), None)
    if named is None:
        if tokenizer:
            raise ConfigError("--tokenizer: the package has no tokenize step\n  leave it out")
        return Reader(_outline(package), Settings(preprocessing=steps), unscaled_photos=package.unscaled_photos)
    if not sentences:
        return Reader(_outline(package), Settings())
    if not (tokenizer or named.startswith(PREFIX)):
        raise ConfigError(
            f"the package does not hold its tokenizer{named and f', {named}'}\n"
            "  give  --tokenizer  its file, its folder or hf://owner/repo"
        )
    return Reader(_outline(package), Settings(preprocessing=steps, tokenizer=tokenizer or named))


def _outline(package: Package) -> Graph:
    """Build a graph, not to be run, of the package's inputs and nodes, which tell each input's layout and encoding."""
    parts = [each.graph() for each in package.entry_point.stored_graphs]
    proto = onnx.ModelProto(ir_version=parts[0].proto.ir_version, opset_import=parts[0].proto.opset_import)
    for each in package.inputs:
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype))
        proto.graph.input.append(onnx.helper.make_tensor_value_info(each.name, element, each.shape))
    proto.graph.node.extend(node.proto for part in parts for node in part.nodes)
    proto.graph.initializer.extend({t.name: t for part in parts for t in part.proto.graph.initializer}.values())
    fixed = {FIXED_INPUTS: canonical_json(package.fixed_inputs).decode()}
    onnx.helper.set_metadata_props(proto, fixed | feedback_metadata(package.feedback))
    weights = {name: array for part in parts for name, array in part.weights.items()}
    return Graph(onnx.shape_inference.infer_shapes(proto), weights)
