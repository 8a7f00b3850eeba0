"""Chooses the decoder of a model's head, and gives it the form in which a package records it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from typing import Any, Self

import numpy as np

from npumake.config.data import DecoderSetting, decoder_families
from npumake.config.preprocessing import Size
from npumake.data.arrays import input_of
from npumake.errors import ConfigError, NpumakeError, listing
from npumake.evaluate.detection.grids import strides_for
from npumake.evaluate.detection.heads import Head, HeadFit, Outputs, Probe
from npumake.evaluate.detection.objects import Objects, without_duplicates
from npumake.graph.class_names import class_names
from npumake.graph.model import Graph, Tensor
from npumake.graph.session import Session
from npumake.lowering.encodings import port_encoding


@dataclass(frozen=True)
class HeadDecoder:
    family: str
    head: Head
    min_score: float
    max_overlap: float
    encodings: Mapping[str, Sequence[float]]
    """The scale and the zero point of each output that a quantized source gives as integers."""
    names: Sequence[str]
    """Of the classes, where the model's file has them."""

    def __str__(self) -> str:
        return f"{self.family}-{self.head.kind}: {self.head.form}"

    def __call__(self, outputs: Outputs) -> Objects:
        """Decode one sample's outputs. The objects are in the input's pixels, the best first."""
        found = self.head.candidates(_first_of_batch(outputs, self.encodings), self.min_score)
        return without_duplicates(found, self.max_overlap) if self.head.overlaps else found.best_first()

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        if data["family"] not in decoder_families():
            raise NpumakeError(f'the package has the decoder "{data["family"]}", which is unknown\n  upgrade npumake')
        module = import_module(_fit_of(data["family"]).__module__)
        (head,) = (
            each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__
        )
        return cls(**{**data, "head": head(**data["head"])})


def find_decoder(
    graph: Graph, setting: DecoderSetting | None, outputs: Sequence[Tensor] | None = None
) -> HeadDecoder | None:
    """Find the decoder that `setting` names, or else the one that is certain. Raise an error if a setting fits none.

    It decodes `outputs`, which are by default the graph's.
    """
    outputs, size = outputs or graph.outputs, image_size(graph)
    may_fit = size and all(t.is_static and t.size for t in outputs) and any(len(t.shape) > 2 for t in outputs)
    if not (setting or (size and may_fit and _could_be_a_head(outputs, size))):
        return None
    fits: dict[str, HeadFit] = {}
    if size and may_fit:
        probe = Probe(
            size, _first_of_batch(_on_zeros(graph, outputs), _encodings(graph, outputs)), setting or DecoderSetting()
        )
        fits = _fits(probe)
    if (family := _chosen(fits, setting, outputs)) is None:
        return None
    given = setting or DecoderSetting()
    return HeadDecoder(
        family,
        fits[family].head,
        given.min_score,
        given.max_overlap,
        _encodings(graph, outputs),
        class_names(graph.metadata),
    )


def decoder_for(graph: Graph, setting: DecoderSetting | None, names: Sequence[str]) -> HeadDecoder | None:
    """Find the decoder of a package's outputs. Without offload they may be tensors from before the model's own."""
    outputs = [graph.tensors[name] for name in names]
    if outputs == list(graph.outputs):
        return find_decoder(graph, setting)
    whole = find_decoder(graph, setting)
    setting = setting and replace(setting, family=whole.family if whole else None)
    if whole and whole.head.keypoints:  # Decoded keypoints show their count, and raw ones may not.
        setting = replace(setting or DecoderSetting(), keypoints=whole.head.keypoints)
    try:
        return find_decoder(graph, setting, outputs)
    except ConfigError:
        return None  # The application's own tail comes first.


def image_size(graph: Graph) -> Size | None:
    """The height and width of the model's image input. None if it has none, or several."""
    images = [input_of(graph, each) for each in graph.inputs if len(each.shape) == 4]
    if len(images) != 1:
        return None
    height, width = images[0].shape[1:3] if images[0].channels_last else images[0].shape[2:]
    return height, width


def _could_be_a_head(outputs: Sequence[Tensor], size: Size) -> bool:
    """Whether the shapes are worth a run of the model: several maps, a row for each cell, or a table of boxes."""
    tables = [each.shape[1:] for each in outputs if len(each.shape) == 3]
    has_cells = any(strides_for(size, rows, anchors) for each in tables for rows in each for anchors in (1, 3))
    return has_cells or any(each[1] == 4 for each in tables) or sum(len(each.shape) == 4 for each in outputs) > 1


def _on_zeros(graph: Graph, outputs: Sequence[Tensor]) -> Outputs:
    """Run the float model on an image of zeros. Any other input is a mask or a size, which 1 suits."""
    inputs = {each.name: np.full(each.shape, len(each.shape) != 4, each.dtype) for each in graph.inputs}
    found = Session(graph.exposing(outputs)).run(inputs)
    return {each.name: np.nan_to_num(found[each.name], posinf=0, neginf=0) for each in outputs}


def _encodings(graph: Graph, outputs: Sequence[Tensor]) -> dict[str, list[float]]:
    return {
        tensor.name: [float(encoding.scale[0]), float(encoding.stored(np.zeros(()), tensor.dtype))]
        for tensor in outputs
        if tensor.dtype and (encoding := port_encoding(graph, tensor)) and encoding.axis is None
    }


def _first_of_batch(outputs: Outputs, encodings: Mapping[str, Sequence[float]]) -> Outputs:
    """The outputs that hold real numbers. A model with a fixed batch is given so many copies of each photo."""
    real = {name: (outputs[name].astype(np.float32) - zero) * scale for name, (scale, zero) in encodings.items()}
    return {name: each[0] for name, each in {**outputs, **real}.items() if each.ndim and each.dtype.kind == "f"}


def _fit_of(family: str) -> Callable[[Probe], HeadFit | None]:
    fit: Callable[[Probe], HeadFit | None] = import_module(f"npumake.evaluate.decoders.{family}").fit
    return fit


def _fits(probe: Probe) -> dict[str, HeadFit]:
    """The fit of each family, with one name for those that are the same."""
    named = probe.setting.family
    families = {_fit_of(family): family for family in [*decoder_families(), *filter(None, [named])]}
    return {family: found for fit, family in families.items() if (found := fit(probe))}


def _chosen(fits: Mapping[str, HeadFit], setting: DecoderSetting | None, outputs: Sequence[Tensor]) -> str | None:
    certain = [family for family, each in fits.items() if each.is_certain]
    if setting is None:
        return certain[0] if len(certain) == 1 else None
    family = setting.family or (certain[0] if len(certain) == 1 else None)
    shapes = listing((f'"{each.name}" {list(each.shape)}' for each in outputs), most=4)
    if family is None or family not in fits or (certain and family not in certain):
        what = f"are not those of {family}" if family else "do not tell their family"
        others = certain or [*fits]
        remedy = (
            f"name {' or '.join(others)}, which they fit" if others else "remove it, and set evaluation.postprocess"
        )
        raise ConfigError(f"evaluation.decoder: the outputs {shapes} {what}\n  {remedy}")
    head = fits[family].head
    if setting.kind not in (None, head.kind):
        raise ConfigError(
            f"evaluation.decoder: the outputs {shapes} are not those of {family}-{setting.kind}\n"
            f"  name {family}-{head.kind}, which they fit"
        )
    if setting.anchors and not getattr(head, "anchors", None):
        raise ConfigError(f"evaluation.decoder.anchors: {family} has no use for them in {head.form}\n  remove them")
    if setting.keypoints not in (None, head.keypoints):
        raise ConfigError(
            f"evaluation.decoder.keypoints: the outputs {shapes} do not hold {setting.keypoints}\n"
            f"  remove it, and they are read with {head.keypoints}"
        )
    if setting.max_overlap != DecoderSetting.max_overlap and not head.overlaps:
        raise ConfigError(f"evaluation.decoder.max_overlap: {family} suppresses no boxes\n  remove it")
    return family
