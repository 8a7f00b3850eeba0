"""From the model that a vendor's call names, with its `backend`, part and examples, to an MBLT."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npumake import api
from npumake.api import File
from npumake.config.settings import InputSetting, Settings
from npumake.config.target import Target
from npumake.errors import ConfigError, listing, warn
from npumake.frontends.source.source import OpenAxes, in_memory
from npumake.graph.language import Decoder
from npumake.hub import PREFIX
from npumake.qb.feeds import Feeds
from npumake.qb.hf_config import model_options
from npumake.qb.progress import report
from npumake.qb.samples import longest_sample
from npumake.toolchains.mobilint.option_values import OptionValues, value_of
from npumake.toolchains.mobilint.options import DECODER, ENCODER
from npumake.version import __version__

if TYPE_CHECKING:
    from npumake.graph.mblt import Mblt
    from npumake.graph.model import Graph

_IN_A_MANIFEST = re.compile(r'set it in the manifest:  inputs: \{"?(.+?)"?: \{shape: (\[.*\])\}\}')
_IN_PYTHON = r"give an example:  feed_dict={'\1': numpy.zeros(\2)}"


def is_mblt(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".mblt"


def parse(model: File | object, backend: str | None, target: Target, given: OptionValues, settings: Settings) -> Mblt:
    """Import and place the model."""
    from npumake.graph.any_length import AnyLength

    if is_mblt(model):
        raise ConfigError(f"{model}: is parsed already\n  give it to mxq_compile, or to the command quantize")
    report(0, "parsing")
    feeds, own_backend = Feeds.of(value_of(given, "feed_dict")), "torch" if backend == "hf" else backend
    try:
        if isinstance(model, str | os.PathLike):
            graph, source = _from_files(model, own_backend, feeds, given, settings), Path(model).name
        else:
            graph, source = _from_memory(model, own_backend, feeds, given, settings), type(model).__name__
    except ConfigError as error:
        raise ConfigError(_IN_A_MANIFEST.sub(_IN_PYTHON, str(error)).replace("example_inputs", "feed_dict")) from error
    # The mask of an encoder that takes any length is prepared on the CPU, where the application cannot see it.
    mblt = api.place(graph, target, settings.replaced(cpu_offload=True) if AnyLength.of(graph.metadata) else settings)
    check_channels(mblt, given)
    for warning in api.review_partition(mblt):
        warn(warning)
    return replace(mblt, provenance={"npumake": __version__, "model": source, "backend": backend})


def _from_files(model: File, backend: str | None, feeds: Feeds, given: OptionValues, settings: Settings) -> Graph:
    if value_of(given, "model_part") or (feeds.dynamic and not settings.llm):
        where = given["model_part"].where if value_of(given, "model_part") else "set_dynamic"
        raise ConfigError(f"{where}: is for a PyTorch module, and {model} is a name\n  load the model, and give that")
    options = model_options(value_of(given, "hf_config"))
    if (backend == "torch" or settings.llm) and isinstance(model, str) and _is_repository(model):
        model = PREFIX + model
    if (inputs := _shapes(feeds.examples, backend)) and settings.llm:
        warn("feed_dict: not used, since a language model's inputs follow from the llm settings")
        inputs = {}
    return api.import_model(model, inputs, backend, api.all_cores(), options, None, settings.llm)


def _from_memory(model: Any, backend: str | None, feeds: Feeds, given: OptionValues, settings: Settings) -> Graph:
    from npumake.graph.embedded import taking_hidden_states

    if value_of(given, "hf_config"):
        warn("hf_config: not used, since the model is loaded already")
    source, part = in_memory(model, feeds.examples, backend, {}, {}), value_of(given, "model_part")
    if part and not getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        raise ConfigError(f"{given['model_part'].where}: {source} is no Transformers encoder-decoder\n  leave it out")
    if part == ENCODER:
        if settings.llm:
            raise ConfigError(f"{given['llm.apply'].where}: an encoder has no KV cache\n  leave it out")
        source = replace(source, module=model.get_encoder())
    if settings.llm:
        source = replace(source, passage_length=settings.llm.passage_length, decoder_alone=part == DECODER)
    elif feeds.dynamic:
        axes = OpenAxes(feeds.dynamic, feeds.mask, longest_sample(given), takes_embeddings=not settings.cpu_offload)
        source = replace(source, open_axes=axes)
    graph = api.import_source(source, api.all_cores())
    decoder = Decoder.of(graph.metadata)
    return taking_hidden_states(graph, decoder) if decoder and part == DECODER else graph


def _is_repository(name: str) -> bool:
    """Transformers users name a model on the hub as owner/name."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not (
        Path(name).parent.exists() or name.lower().endswith((".pt", ".pth", ".pt2"))
    )


def _shapes(feeds: Any, backend: str | None) -> dict[str, InputSetting]:
    """Only PyTorch's files leave their inputs' types open."""
    if feeds is None:
        return {}
    if not (isinstance(feeds, Mapping) and all(hasattr(each, "shape") for each in feeds.values())):
        raise ConfigError("feed_dict: is not arrays by name\n  as in  {'images': numpy.zeros((1, 3, 640, 640))}")
    types = {name: str(each.dtype or "float32").removeprefix("torch.") for name, each in feeds.items()}
    return {
        name: InputSetting(
            list(each.shape), dtype=types[name] if "torch" in (backend or "") and "float" not in types[name] else None
        )
        for name, each in feeds.items()
    }


def check_channels(mblt: Mblt, given: OptionValues) -> None:
    channels, shapes = value_of(given, "imageChannels"), [tensor.shape for tensor in mblt.graph.inputs]
    if channels and not any(len(shape) > 2 and channels in (shape[-3], shape[-1]) for shape in shapes):
        raise ConfigError(
            f"{given['imageChannels'].where}: is {channels}, but the model takes {listing(str([*s]) for s in shapes)}\n"
            "  give the model's count, or 0"
        )
