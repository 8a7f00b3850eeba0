"""The vendor's compile functions, over npumake's stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npumake import api
from npumake.api import File
from npumake.config.data import Data
from npumake.config.settings import Settings, changed_settings
from npumake.config.target import Target
from npumake.errors import ConfigError, listing, warn
from npumake.graph.devices import CPU, provider_of
from npumake.plugins.scope import activated
from npumake.qb.keywords import resolve
from npumake.qb.parsing import check_channels, is_mblt, parse
from npumake.qb.progress import Callback, report, reporting
from npumake.qb.rotation import write_rotation
from npumake.qb.samples import calibration_samples
from npumake.qb.targets import scheme_for, target_named
from npumake.toolchains.mobilint.option_values import OptionValue, OptionValues, as_list, folded, layered, value_of
from npumake.toolchains.mobilint.options import DECODER
from npumake.toolchains.mobilint.spelling import vendor_options, with_defaults, write_config
from npumake.toolchains.mobilint.translate import own_settings

if TYPE_CHECKING:
    from npumake.graph.mblt import Mblt

_FOR_SAVING = ("save_subgraph_type", "output_subgraph_path")
_FOR_PARSING = (
    "backend",
    "feed_dict",
    "dynamic_axes",
    "in_dformats",
    "hf_config",
    "model_part",
    "target",
    *_FOR_SAVING,
)
_FOR_QUANTIZING = ("calib_data_path", "use_random_calib", "save_path", "config_save_path", *_FOR_SAVING)


def mxq_compile(model: File | object, **options: Any) -> str:
    """Compiles a model or an MBLT to an MXQ, and gives its path. docs/reference/qb-options.md lists the keywords."""
    return mxq_compile_from_mblt(str(model), **options) if is_mblt(model) else mxq_compile_from_source(model, **options)


def mxq_compile_from_source(
    model: File | object, *, backend: str | None = None, min_sqnr_db: float | None = None, **options: Any
) -> str:
    given = resolve(options)
    target = target_named(given.get("targetDevice"))
    settings = _settings(given, target)
    output = _begin(given, model)
    with activated(None), calibration_samples(given, settings) as samples:
        mblt = parse(model, backend, target, given, settings)
        if value_of(given, "save_subgraph_type") or value_of(given, "output_subgraph_path"):
            _save(mblt, file := Path(value_of(given, "output_subgraph_path") or output.with_suffix(".mblt")), model)
            api.check_output(output, file)
        _write(mblt, samples(mblt.graph), given, settings, output, min_sqnr_db)
    return str(output)


def mxq_compile_from_mblt(mblt: File, *, min_sqnr_db: float | None = None, **options: Any) -> str:
    """Compile an MBLT to an MXQ, starting from the settings that it was parsed with."""
    from npumake.graph.any_length import AnyLength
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
    if AnyLength.of(parsed.graph.metadata):  # Its package is whole, whatever the offload.
        settings = settings.replaced(cpu_offload=True)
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
    check_channels(parsed, given)
    output = _begin(given, mblt)
    with activated(None), calibration_samples(given, settings) as samples:
        _write(parsed, samples(parsed.graph), given, settings, output, min_sqnr_db)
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
        _save(parse(model, backend, target, given, _settings(given, target)), Path(mblt_save_path), model)


def mxq_compile_with_callback(
    model: File | object, *, progress_callback: Callback | None = None, **options: Any
) -> str:
    """As `mxq_compile`, but calls `progress_callback(percent, message)` as each stage starts, and at the end."""
    with reporting(progress_callback):
        return mxq_compile(model, **options)


def mblt_compile_with_callback(
    model: File | object,
    mblt_save_path: File,
    target_device: str | None = None,
    *,
    progress_callback: Callback | None = None,
    **options: Any,
) -> None:
    """As `mblt_compile`, but calls `progress_callback(percent, message)` at the start and at the end."""
    with reporting(progress_callback):
        mblt_compile(model, mblt_save_path, target_device, **options)


def _write(
    mblt: Mblt, data: Data | None, given: OptionValues, settings: Settings, output: Path, min_sqnr_db: float | None
) -> None:
    report(30, "quantizing")
    api.write_package(mblt, data, settings, output, None, min_sqnr_db)
    if value_of(given, "equivalentTransformation.spinR1.apply"):
        write_rotation(mblt.graph)


def _without(options: Mapping[str, Any], names: tuple[str, ...], reason: str) -> dict[str, Any]:
    if unused := [name for name in names if options.get(name) is not None]:
        warn(f"{listing(unused)}: not used: {reason}")
    return {name: value for name, value in options.items() if name not in names}


def _settings(given: OptionValues, target: Target) -> Settings:
    scheme = {"scheme": scheme_for(given["inferenceScheme"], target)} if "inferenceScheme" in given else {}
    own = own_settings(given)
    if value_of(given, "model_part") == DECODER:
        own.setdefault("llm", {})
    _check_batch(given)
    if (is_llm := own.get("llm") is not None) and not own.pop("cpu_offload", True):
        warn("cpuOffload: not used, since a language model's package always holds its embedding lookup")
    return Settings.from_data({"cpu_offload": is_llm} | own | scheme | _device(given["device"]))


def _check_batch(given: OptionValues) -> None:
    """Refuse, as qb Compiler does, a language model for several texts at once under a scheme that cannot have them."""
    runtime, scheme = value_of(given, "llm.attributes.runtime"), value_of(given, "inferenceScheme")
    sizes = [size for key, size in runtime.items() if folded(key) == "batchsize"] if isinstance(runtime, dict) else []
    if value_of(given, "llm.apply") and sizes not in ([], [1]) and scheme in ("multi", "all"):
        raise ConfigError(
            f"{given['inferenceScheme'].where}: {scheme} cannot be used with a language model's batchSize of {sizes[0]}"
            "\n  choose single, global4 or global8"
        )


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


def _save(mblt: Mblt, file: Path, model: object) -> None:
    from npumake.graph.mblt import save_mblt

    api.check_output(file, model)
    save_mblt(mblt, file)
