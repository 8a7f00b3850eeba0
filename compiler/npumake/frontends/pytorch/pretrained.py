"""Converts a Transformers model, from the folder that `save_pretrained` writes."""

import inspect
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from safetensors import safe_open

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.files import read_text, refuse_lfs_pointer
from npumake.frontends.converted import Converted
from npumake.frontends.framework_errors import reported
from npumake.frontends.inputs import shape_remedy
from npumake.frontends.pytorch.eager import convert_module, module_call
from npumake.frontends.pytorch.feature_extractor import FEATURES, WAVEFORM, audio_defaults, ctc_metadata
from npumake.frontends.pytorch.generative.convert import check_architecture, convert_generative
from npumake.frontends.pytorch.image_processor import PIXELS, photo_defaults
from npumake.frontends.pytorch.module_run import reference_for
from npumake.frontends.pytorch.optional_libraries import naming_libraries
from npumake.frontends.pytorch.tokenizer import text_defaults, text_examples
from npumake.frontends.pytorch.weights import describe_misfits, weights_read
from npumake.frontends.source.backends import TRANSFORMERS_CONFIG
from npumake.frontends.source.source import Source
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.language import DECODER_TOKENS, TOKENS

_DEFAULTS = {TOKENS: text_defaults, PIXELS: photo_defaults, FEATURES: audio_defaults, WAVEFORM: audio_defaults}
"""By the name of a main input, what gives the model's inputs and its own preprocessing."""
_SIZES = {FEATURES: ["1", "bands", "frames"], PIXELS: ["1", "3", "height", "width"]}


def convert(source: Source) -> Converted:
    model, missing = _load(source)
    if source.passage_length and not model.config.is_encoder_decoder:
        _check_weights(source, missing)
        return convert_generative(source, model, source.path, {})
    takes = inspect.signature(model.forward).parameters
    main = [model.main_input_name] if isinstance(model.main_input_name, str) else list(model.main_input_name)
    # A model that needs both, as CLIP does, has two towers and gives only one as its main input.
    both = hasattr(model.config, "text_config") and hasattr(model.config, "vision_config")
    defaults, bundled = dict[str, InputSetting](), list[BundledPreprocessing | None]()
    for name, defaults_of in _DEFAULTS.items():
        if name in main or (both and name in takes):
            inputs, preprocessing = defaults_of(source, model)
            defaults |= inputs
            bundled.append(preprocessing)
    decodes = getattr(model.config, "is_encoder_decoder", False) and model.can_generate()
    inputs, metadata = _over(source, defaults, main), bundled[0].metadata if len(bundled) == 1 and bundled[0] else {}
    if decodes and (source.passage_length or DECODER_TOKENS not in inputs):
        _check_weights(source, missing)
        converted = convert_generative(source, model, source.path, _encoder_inputs(source, inputs, [*main, *defaults]))
        return replace(converted, metadata={**converted.metadata, **metadata})
    inputs = _over(source, defaults, [*main, DECODER_TOKENS] if decodes else main)
    examples = text_examples(model.config, inputs)
    if missing:  # Transformers has filled them at random, which does no harm where only training reads them.
        call = module_call(source, model, inputs, examples)
        _check_weights(source, weights_read(model, missing, lambda: reference_for(source, model, call)))
    converted = convert_module(source, model, inputs, examples)
    return replace(converted, metadata=metadata | ctc_metadata(source, model))


def _encoder_inputs(source: Source, inputs: dict[str, InputSetting], known: Collection[str]) -> dict[str, InputSetting]:
    """Check the inputs of a model that gets a cached decoder. Only the encoder's shapes are the user's to give."""
    fixed = [name for name, each in source.inputs.items() if each.value is not None or each.fed_from]
    if wrong := [f'"{n}"' for n, each in inputs.items() if n in fixed or n not in known or (each.shape or [0])[0] != 1]:
        raise ConfigError(
            f"{source.label}: with a cached decoder, {listing(wrong)} cannot be set in this way\n"
            "  give only the shapes of the encoder's inputs, with a batch of 1"
        )
    return inputs


def _over(source: Source, defaults: dict[str, InputSetting], needed: Collection[str]) -> dict[str, InputSetting]:
    """Fill in the user's input settings from the defaults. Ids and masks are int64 throughout Transformers."""
    inputs = dict(defaults)
    for name, declared in source.inputs.items():
        default = defaults.get(name, InputSetting(dtype="int64" if name.endswith(("_ids", "attention_mask")) else None))
        inputs[name] = InputSetting(declared.shape or default.shape, declared.value, declared.dtype or default.dtype)
    if missing := [n for n in needed if n not in inputs or (inputs[n].shape is None and inputs[n].value is None)]:
        remedies = {name: shape_remedy(name, _SIZES.get(name, ["1", "N"])) for name in missing}
        raise ConfigError("\n".join(f'{source.label}: input "{n}" has no shape\n{r}' for n, r in remedies.items()))
    return inputs


def _load(source: Source) -> tuple[Any, list[str]]:
    """Return the model, and the names of the weights that its files lack."""
    _check_files(source)
    options = {"trust_remote_code": source.trust_remote_code, "local_files_only": not source.trust_remote_code}
    remedy = "check that the folder is whole, or upgrade transformers"
    with reported(f"{source}: Transformers cannot load it", remedy), naming_libraries(source):
        config = transformers.AutoConfig.from_pretrained(source.path, **options)
        if source.passage_length:
            check_architecture(source, config)
        config.use_cache, config.return_dict = False, True
        model, report = _class_of(source, config).from_pretrained(
            source.path,
            config=config,
            dtype=torch.float32,
            attn_implementation="eager",
            weights_only=True,
            ignore_mismatched_sizes=True,  # So that all are reported, below.
            output_loading_info=True,
            **options,
        )
    unused = sorted(report["unexpected_keys"])
    dropped = [name for name in unused if _belongs_to_a_layer(model, name)]
    missing, reshaped = sorted(report["missing_keys"]), sorted(report["mismatched_keys"])
    if dropped or reshaped:
        _check_weights(source, missing, dropped, reshaped)
    if unused:
        warn(f"{source.label}: {type(model).__name__} has no use for the weights {listing(unused, most=4)}")
    return model, missing


def _check_weights(
    source: Source, missing: Sequence[str], dropped: Sequence[str] = (), reshaped: Sequence[tuple[str, Any, Any]] = ()
) -> None:
    if misfits := describe_misfits([*missing], [*dropped], [*reshaped]):
        raise NpumakeError(
            f"{source}: its weights do not fit its {TRANSFORMERS_CONFIG}{misfits}\n  save the model again, whole"
        )


def _belongs_to_a_layer(model: Any, weight: str) -> bool:
    """Whether leaving the weight out changes what the model computes, as a further block or a layer's bias does.

    Other unused weights are those of a head that this class lacks.
    """
    first, *others = weight.split(".")
    module = model if hasattr(model, first) else model.base_model
    path = others if first == model.base_model_prefix and not hasattr(model, first) else [first, *others]
    for name in path:
        if not isinstance(child := getattr(module, name, None), torch.nn.Module):
            break
        module = child
    return isinstance(module, torch.nn.ModuleList | torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d)


def _check_files(source: Source) -> None:
    """Name a missing or damaged file of the model, which Transformers' errors do not."""
    for file in sorted(source.path.glob("model*.safetensors")):
        refuse_lfs_pointer(file)
        with reported(f"{source}/{file.name}: is truncated or damaged", "copy it again"), safe_open(file, "pt"):
            pass
    with reported(f"{source}/{TRANSFORMERS_CONFIG}: is not valid JSON", "copy it again"):
        config = dict(json.loads(read_text(source.path / TRANSFORMERS_CONFIG)))
    if "auto_map" in config and not source.trust_remote_code:
        known = all(hasattr(transformers, name) for name in config.get("architectures") or ())
        if not (known and config.get("model_type") in transformers.CONFIG_MAPPING):
            raise ConfigError(
                f"{source}: is defined by its own Python files, which could do anything when they run\n"
                "  read them, and if you trust them set  model: {path: ..., trust_remote_code: true}\n"
                "  or  --model-option trust_remote_code=true"
            )


def _class_of(source: Source, config: Any) -> Any:
    """Find the model class, with its head, that the weights were saved from."""
    classifies = config.model_type == "timm_wrapper" and config.num_labels  # timm's files name no class.
    name = next(iter(config.architectures or ()), "AutoModelForImageClassification" if classifies else "AutoModel")
    remote = getattr(config, "auto_map", {}) if source.trust_remote_code else {}
    name = next((auto for auto, code in remote.items() if str(code).endswith(f".{name}")), name)
    if not hasattr(transformers, name):
        raise NpumakeError(
            f'{source}: is a "{name}", which Transformers {transformers.__version__} lacks\n'
            "  upgrade it:  pip install --upgrade transformers"
        )
    return getattr(transformers, name)
