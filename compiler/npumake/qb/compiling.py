"""The vendor's compile functions, over npumake's stages."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npumake import api
from npumake.api import File
from npumake.config.settings import InputSetting, Settings, changed_settings
from npumake.config.target import Target
from npumake.errors import ConfigError, listing, warn
from npumake.graph.devices import CPU, provider_of
from npumake.hub import PREFIX
from npumake.plugins.scope import activated
from npumake.qb.keywords import resolve
from npumake.qb.samples import calibration_samples
from npumake.qb.targets import scheme_for, target_named
from npumake.toolchains.mobilint.option_values import OptionValue, OptionValues, as_list, layered, value_of
from npumake.toolchains.mobilint.spelling import vendor_options, with_defaults, write_config
from npumake.toolchains.mobilint.translate import own_settings
from npumake.version import __version__

if TYPE_CHECKING:
    from npumake.graph.mblt import Mblt

_FOR_PARSING = ("backend", "feed_dict", "dynamic_axes", "in_dformats", "save_subgraph_type", "output_subgraph_path")
_IN_A_MANIFEST = re.compile(r'set it in the manifest:  inputs: \{"?(.+?)"?: \{shape: (\[.*\])\}\}')
_IN_PYTHON = r"give an example:  feed_dict={'\1': numpy.zeros(\2)}"
_FOR_QUANTIZING = ("calib_data_path", "use_random_calib", "save_path", "config_save_path", *_FOR_PARSING[-2:])


def mxq_compile(model: File | object, **options: Any) -> str:
    """Compiles a model or an MBLT to an MXQ, and gives its path. docs/reference/qb-options.md lists the keywords."""
    return (
        mxq_compile_from_mblt(str(model), **options) if _is_mblt(model) else mxq_compile_from_source(model, **options)
    )


def mxq_compile_from_source(
    model: File | object, *, backend: str | None = None, min_sqnr_db: float | None = None, **options: Any
) -> str:
    given = resolve(options)
    target = target_named(given.get("targetDevice"))
    settings = _settings(given, target)
    output = _begin(given, model)
    with activated(None), calibration_samples(given, settings) as samples:
        mblt = _parse(model, backend, target, given, settings)
        if value_of(given, "save_subgraph_type") or value_of(given, "output_subgraph_path"):
            _save(mblt, file := Path(value_of(given, "output_subgraph_path") or output.with_suffix(".mblt")), model)
            api.check_output(output, file)
        api.write_package(mblt, samples(mblt.graph), settings, output, None, min_sqnr_db)
    return str(output)


def mxq_compile_from_mblt(mblt: File, *, min_sqnr_db: float | None = None, **options: Any) -> str:
    """Starts from the settings that the MBLT was parsed with."""
    from npumake.graph.mblt import load_mblt

    parsed = load_mblt(Path(mblt))
    asked = resolve(_without(options, _FOR_PARSING, f"{mblt} is parsed already"))
    remembered = Settings.from_data(parsed.settings)
    given = layered(
        vendor_options(changed_settings(remembered) | {"cpu_offload": parsed.cpu_offload}, str(mblt)), asked
    )
    if value_of(given, "llm.apply") and not remembered.llm:
        raise ConfigError(
            f"{mblt}: was parsed as one pass of a fixed length, without a KV cache\n"
            '  give  config_preset="llm"  or the llm_config to mblt_compile, or to parse, too'
        )
    settings = _settings(given, parsed.target)
    target = target_named(asked["targetDevice"]) if "targetDevice" in asked else parsed.target
    placing = {
        "targetDevice": (parsed.target.name, target.name),
        "cpuOffload": (remembered.cpu_offload, settings.cpu_offload),
        "yolo_decode_include": (not remembered.body.float_decode, not settings.body.float_decode),
        "npumake": (asdict(remembered.body), asdict(settings.body)),
    }
    for key, (old, new) in placing.items():
        if old != new:
            where = asked.get(key, asked.get("npumake"))
            raise ConfigError(
                f"{where.where if where else key}: is {new}, but {mblt} was parsed with {old}\n"
                "  leave it out, or parse the model again"
            )
    _check_channels(parsed, given)
    output = _begin(given, mblt)
    with activated(None), calibration_samples(given, settings) as samples:
        api.write_package(parsed, samples(parsed.graph), settings, output, None, min_sqnr_db)
    return str(output)


def mblt_compile(
    model: File | object,
    mblt_save_path: File,
    target_device: str | None = None,
    *,
    backend: str | None = None,
    **options: Any,
) -> None:
    """Parses a model to an MBLT, which remembers its target, its CPU/NPU boundary and these settings."""
    given = resolve(_without(options, _FOR_QUANTIZING, "it is for mxq_compile") | {"target_device": target_device})
    target = target_named(given.get("targetDevice"))
    api.check_output(Path(mblt_save_path), model)
    with activated(None):
        _save(_parse(model, backend, target, given, _settings(given, target)), Path(mblt_save_path), model)


def _is_mblt(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".mblt"


def _without(options: Mapping[str, Any], names: tuple[str, ...], reason: str) -> dict[str, Any]:
    if unused := [name for name in names if options.get(name) is not None]:
        warn(f"{listing(unused)}: not used: {reason}")
    return {name: value for name, value in options.items() if name not in names}


def _settings(given: OptionValues, target: Target) -> Settings:
    scheme = {"scheme": scheme_for(given["inferenceScheme"], target)} if "inferenceScheme" in given else {}
    own = own_settings(given)
    if (is_llm := own.get("llm") is not None) and not own.pop("cpu_offload", True):
        warn("cpuOffload: not used, since a language model's package always holds its embedding lookup")
    return Settings.from_data({"cpu_offload": is_llm} | own | scheme | _device(given["device"]))


def _device(asked: OptionValue) -> dict[str, str]:
    """The vendor's default is the GPU, so the notice names the option in the vendor's words."""
    if asked.value != "cpu" and provider_of("gpu") == CPU:
        warn(
            f'{asked.where}: "{asked.value}" falls back to the CPU: onnxruntime has no GPU provider that works here'
            '\n  give  device="cpu"  or install onnxruntime-gpu in place of onnxruntime'
        )
        return {"device": "cpu"}
    if int(asked.value.partition(":")[2] or 0):
        warn(f'{asked.where}: the first GPU calibrates, not "{asked.value}"\n  choose it with CUDA_VISIBLE_DEVICES')
    return {}


def _begin(given: OptionValues, model: object) -> Path:
    """Gives the MXQ's path."""
    output = Path(next(iter(as_list(value_of(given, "savePaths"))), "tmp.mxq"))
    api.check_output(output, model)
    if record := value_of(given, "config_save_path"):
        api.check_output(Path(record), model)
        write_config(with_defaults(given), Path(record))
    return output


def _parse(model: File | object, backend: str | None, target: Target, given: OptionValues, settings: Settings) -> Mblt:
    feeds, is_named = value_of(given, "feed_dict"), isinstance(model, str | os.PathLike)
    if _is_mblt(model):
        raise ConfigError(f"{model}: is parsed already\n  give it to mxq_compile, or to the command quantize")
    if (backend == "torch" or settings.llm) and isinstance(model, str) and _is_repository(model):
        model = PREFIX + model
    inputs = _shapes(feeds, backend) if is_named else {}
    if inputs and settings.llm:
        warn("feed_dict: not used, since a language model's inputs follow from the llm settings")
        inputs = {}
    examples = None if is_named else dict(feeds) if isinstance(feeds, Mapping) else feeds
    try:
        graph = api.import_model(model, inputs, backend, api.all_cores(), None, examples, settings.llm)
    except ConfigError as error:
        raise ConfigError(_IN_A_MANIFEST.sub(_IN_PYTHON, str(error)).replace("example_inputs", "feed_dict")) from error
    source = Path(str(model)).name if is_named else type(model).__name__
    mblt = api.place(graph, target, settings)
    _check_channels(mblt, given)
    for warning in api.review_partition(mblt):
        warn(warning)
    return replace(mblt, provenance={"npumake": __version__, "model": source, "backend": backend})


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


def _check_channels(mblt: Mblt, given: OptionValues) -> None:
    channels, shapes = value_of(given, "imageChannels"), [tensor.shape for tensor in mblt.graph.inputs]
    if channels and not any(len(shape) > 2 and channels in (shape[-3], shape[-1]) for shape in shapes):
        raise ConfigError(
            f"{given['imageChannels'].where}: is {channels}, but the model takes {listing(str([*s]) for s in shapes)}\n"
            "  give the model's count, or 0"
        )


def _save(mblt: Mblt, file: Path, model: object) -> None:
    from npumake.graph.mblt import save_mblt

    api.check_output(file, model)
    save_mblt(mblt, file)
