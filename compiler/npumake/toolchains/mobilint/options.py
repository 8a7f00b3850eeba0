"""Every option of qb Compiler, and what npumake does with it. The translation, the classes and the manual read this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

Schema = Mapping[str, Any]


class Treatment(StrEnum):
    EFFECT = "takes effect"
    CHECKED = "checked"
    NOTICE = "notice"
    REFUSED = "refused"


@dataclass(frozen=True)
class Option:
    key: str
    """As in a config file. One with an underscore is only a keyword of the functions."""
    schema: Schema
    treatment: Treatment
    does: str
    """The manual's row, and the notice or the reason for refusing."""
    default: Any = None
    """A value that asks for nothing, but for the device's. None is such a value too, and is left out of dumps."""
    sets: Callable[[Any], Mapping[str, Any]] | None = None
    """From its value to npumake's settings."""
    exact: tuple[Any, ...] = ()
    """Values that take effect as they are, though the others get the notice."""
    spells: Callable[[Any], Mapping[str, Any]] | None = None
    """For a keyword: the keys that it stands for."""

    @property
    def is_keyword(self) -> bool:
        return "_" in self.key or self.key == "tokenizer" or self.spells is not None


EFFECT, CHECKED, NOTICE, REFUSED = Treatment
REFUSED_PRESETS = {
    "multimodal": "compile the vision tower with the preset vision_transformer, and the decoder with llm"
}
LLM_LENGTHS = {"cache_length": "maxCacheLength", "prefill_chunk": "maxCoreDataLength"}
SCHEMES = ("single", "multi", "global4", "global8", "all", "global")
RANGES = ("minmax", "percentile", "mse")
ROLES = {name: name for name in ("query", "key", "value")} | {
    "output": "attention_output",
    "ffn": "ffn",
    "head": "head",
}
LAYER_LISTS = {
    "activation16Bits": ("activation_bits", 16),
    "weight16Bits": ("weight_bits", 16),
    "weight8Bits": ("weight_bits", 8),
}
OWN = "npumake"
ENCODER, DECODER = "encoder", "decoder"
TARGET_VARIABLE = "NPUMAKE_QB_TARGET"

_ANY: Schema = {}
_FLAG, _TEXT, _MAPPING, _NUMBER = ({"type": kind} for kind in ("boolean", "string", "object", "number"))
_COUNT = {"type": "integer", "minimum": 0}
_NAMES = {"type": "array", "items": _TEXT}
_PATHS = {"type": ["string", "array"], "items": {"type": "string", "minLength": 1}}
_SHARE = {"type": "number", "minimum": 0.5, "maximum": 1, "description": "give a share, as in 0.9999"}
_PART = {"enum": [ENCODER, DECODER]}
_HF_CONFIG = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "library": {"enum": ["transformers"]},
        **dict.fromkeys(("loader", "tokenizer"), _TEXT),
        **{f"{side}_args": {"type": "array"} for side in ("model", "tokenizer")},
        **{f"{side}_kwargs": _MAPPING for side in ("model", "tokenizer")},
    },
}
_OLD_MODES = {"max": 0, "percentile": 1, "maxpercentile": 1, "fastpercentile": 1, "kl": 2, "mse": 2, "histogram": 2}
_OLD_OUTPUTS = ("layer", "ch", "sigmoid")
_HIGH_EFFORT = "taken as `effort: high`, which fits each layer's weights, gain and bias to the samples"
_NO_TUNING = "not used: `effort: high` has no such settings"
_OWN_SEARCH = "not used: npumake searches ranges and tables in its own way"
_HOST = "not used: it concerns the vendor's own compile process or package format"


def _one_of(*values: Any) -> Schema:
    return {"enum": list(values)}


def _quantization(**settings: Any) -> Mapping[str, Any]:
    return {"quantization": settings}


def _high_effort(_: bool) -> Mapping[str, Any]:
    return _quantization(effort="high")


def _role(kind: str, name: str) -> Option:
    widths = (4, 8, 16) if kind == "weight" else (8, 16)
    what = "the weights of" if kind == "weight" else "what is written by"
    does, schema = f"Bits for {what} the layers with the role `{ROLES[name]}`", _one_of(*widths)

    def sets(bits: Any) -> Mapping[str, Any]:
        widest = max(bits.values()) if isinstance(bits, dict) else bits
        return _quantization(overrides=[{"role": ROLES[name], f"{kind}_bits": widest}])

    if name != "ffn":
        return Option(f"bit.transformer.{kind}.{name}", schema, EFFECT, does, sets=sets)
    parts = {"properties": dict.fromkeys(("up", "gate", "down"), schema), "additionalProperties": False}
    either = {"if": _MAPPING, "then": {**parts, "minProperties": 1}, "else": schema}
    does = f"the widest of `up`, `gate` and `down` is taken for {what} all feed-forward layers"
    return Option(f"bit.transformer.{kind}.ffn", either, NOTICE, does, sets=sets, exact=widths)


def _layer_list(name: str) -> Option:
    key, bits = LAYER_LISTS[name]
    does = f"An override of `{key}`, by names or globs of the source model's nodes, tensors or weights"

    def sets(names: list[str]) -> Mapping[str, Any]:
        return _quantization(overrides=[{"match": names, key: bits}])

    return Option(f"bit.layerOverrides.{name}", _NAMES, EFFECT, does, [], sets)


def _transformation(name: str) -> tuple[Option, Option]:
    does = "npumake's scales for each channel do this job, and leave the graph as it is"
    key = f"equivalentTransformation.{name}"
    return (
        Option(f"{key}.apply", _FLAG, NOTICE, does, False, lambda _: _quantization(channel_scales=True)),
        Option(f"{key}.attributes", _MAPPING, NOTICE, "not used: scales for each channel have no such settings"),
    )


def _length(name: str, own: str, treatment: Treatment, does: str) -> Option:
    schema = {"$ref": f"compile.schema.json#/properties/llm/properties/{own}"}
    return Option(f"llm.attributes.{name}", schema, treatment, does, sets=lambda tokens: {"llm": {own: tokens}})


def _older(keyword: str, key: str, schema: Schema, convert: Callable[[Any], Any] = lambda value: value) -> Option:
    return Option(keyword, schema, NOTICE, f"an older keyword, taken as `{key}`", spells=lambda v: {key: convert(v)})


_TABLE = (
    Option("targetDevice", _TEXT, EFFECT, f"The target. By default the MBLT's, `${TARGET_VARIABLE}` or `aries-rb`"),
    Option("calibDataPaths", _PATHS, EFFECT, "The calibration data. As a keyword, `calib_data_path`", []),
    Option(
        "savePaths", {**_PATHS, "maxItems": 1}, EFFECT, "The MXQ to write. As a keyword, `save_path`", ["./tmp.mxq"]
    ),
    Option("useRandomCalib", _FLAG, EFFECT, "Random samples, with a warning, where no data are given", False),
    Option(
        "inferenceScheme",
        _one_of(*SCHEMES),
        EFFECT,
        "The scheme of that name; `global` is `global8`. One that the target lacks is refused",
        "single",
    ),
    Option(
        "cpuOffload",
        _FLAG,
        EFFECT,
        "Packages the CPU head and tail. By default off, or as in the MBLT",
        sets=lambda on: {"cpu_offload": on},
    ),
    Option(
        "device",
        {**_TEXT, "pattern": r"^(cpu|gpu|cuda(:\d+)?)$", "description": "write cpu or gpu"},
        EFFECT,
        "What [calibrates](quantization.md#calibrating-on-a-gpu). Without a GPU, the CPU does, with a notice",
        "gpu",
        lambda name: {"device": "cpu" if name == "cpu" else "gpu"},
    ),
    Option("imageChannels", _COUNT, CHECKED, "Must be the model's. Photos are converted to that many channels", 0),
    Option(
        "configVersion",
        {**_TEXT, "pattern": r"^1(\.|$)", "description": "npumake reads version 1"},
        CHECKED,
        "Must be 1.x",
        "1.0.0",
    ),
    Option(
        "uint8Input.apply", _FLAG, EFFECT, "The package takes uint8 pixels, and normalizes in its first layer", False
    ),
    Option("uint8Input.inputs", _NAMES, EFFECT, "Which inputs. By default, all float ones", []),
    Option(
        "uint8Input.divisionFactor", {**_NUMBER, "exclusiveMinimum": 0}, EFFECT, "What pixels are divided by", 255.0
    ),
    Option("preprocessing.apply", _FLAG, EFFECT, "Whether the pipeline is used", False),
    Option("preprocessing.autoConvertFormat", _FLAG, NOTICE, "HWC and CHW are always told apart by their shapes", True),
    Option("preprocessing.pipeline", {"type": "array"}, EFFECT, "The steps from a photo to the model's input", []),
    Option(
        "preprocessing.inputConfigs",
        _MAPPING,
        REFUSED,
        "a model has one pipeline: give `pipeline`, and arrays for the other inputs",
        {},
    ),
    Option(
        "calibration.method",
        _one_of(0, 1, 2, 3),
        NOTICE,
        "0 is taken as 2, and 1 as 3: activations always have zero points",
        3,
        lambda method: _quantization(channel_scales=method % 2 == 1),
        exact=(2,),
    ),
    Option(
        "calibration.output",
        _one_of(0, 1, 2),
        NOTICE,
        "the body's outputs always have 16 bits, which is finer than any of these",
        1,
    ),
    Option(
        "calibration.mode",
        _one_of(0, 1, 2),
        NOTICE,
        "2 is taken as `range: mse`, npumake's default search",
        None,
        lambda mode: _quantization(range=RANGES[mode]),
        exact=(0, 1),
    ),
    Option(
        "calibration.maxPercentile.percentile",
        _SHARE,
        EFFECT,
        "The share of values that mode 1 keeps",
        0.9999,
        lambda share: _quantization(percentile=round(share * 100, 10)),
    ),
    Option(
        "calibration.maxPercentile.topkRatio",
        {**_NUMBER, "minimum": 0, "maximum": 1},
        NOTICE,
        "the percentile is taken among this share of largest values, so 0.999 with 0.01 keeps 0.99999 of all",
    ),
    *(
        Option(f"calibration.{name}", _MAPPING, NOTICE, _OWN_SEARCH)
        for name in ("histogram", "groupLut", "optimizeLut")
    ),
    Option("calibration.maxSampleSizeForQuantScheme", _COUNT, NOTICE, _OWN_SEARCH),
    Option("calibration.layerOverrides", _MAPPING, NOTICE, _OWN_SEARCH),
    *(_role(kind, name) for kind in ("weight", "activation") for name in ROLES),
    *(
        Option(f"bit.transformer.{kind}.router", _COUNT, NOTICE, "not used: a router is a layer like any other")
        for kind in ("weight", "activation")
    ),
    *map(_layer_list, LAYER_LISTS),
    Option("hessianQuant.apply", _FLAG, EFFECT, "`effort: high`. Earlier called `optq`", False, _high_effort),
    Option("hessianQuant.attributes", _MAPPING, NOTICE, _NO_TUNING),
    *(Option(f"hessianQuant.{name}", _TEXT, NOTICE, _NO_TUNING) for name in ("hessianDtype", "accumulationDevice")),
    Option("layerBiasCorrection.apply", _FLAG, NOTICE, _HIGH_EFFORT, False, _high_effort),
    Option("layerBiasCorrection.attributes", _MAPPING, NOTICE, _NO_TUNING),
    Option("searchWeightScale.apply", _FLAG, NOTICE, _HIGH_EFFORT, False, _high_effort),
    *(Option(f"searchWeightScale.{name}", _MAPPING, NOTICE, _NO_TUNING) for name in ("attributes", "transformer")),
    *(
        option
        for name in (
            "normConv",
            "qk",
            "ud",
            "vo",
            "spinR1",
            "spinR2",
            "qkRotation",
            "feedForwardMultiLut",
            "optimizeFfn",
        )
        for option in _transformation(name)
    ),
    Option("llm.apply", _FLAG, EFFECT, "Compiles a decoder with a KV cache", False, lambda _: {"llm": {}}),
    _length("maxSequenceLength", "cache_length", NOTICE, "taken as `maxCacheLength`, unless that is set too"),
    _length("maxCacheLength", "cache_length", EFFECT, "`llm.cache_length`"),
    _length("maxCoreDataLength", "prefill_chunk", EFFECT, "`llm.prefill_chunk`"),
    Option("llm.attributes.maxDataLength", _COUNT, NOTICE, "not used: a prompt runs in chunks, and may fill the cache"),
    Option(
        "llm.attributes.calibration.useFullSeqLength",
        _FLAG,
        NOTICE,
        "calibration always spreads its passages over all of the model's positions",
    ),
    *(Option(f"llm.attributes.{name}", _ANY, NOTICE, _HOST) for name in ("runtime", "debug")),
    *(Option(key, _ANY, REFUSED, "a package holds the whole model") for key in ("splitBlocks", "splitParts")),
    Option("moe", _ANY, REFUSED, "npumake does not compile mixtures of experts"),
    Option("mod", _MAPPING, REFUSED, "npumake does not train: use `hessianQuant`"),
    Option("loadScale", _MAPPING, REFUSED, "give a QDQ ONNX or quantized TFLite model, whose scales are kept"),
    Option("saveSample", _MAPPING, REFUSED, "`npumake run` saves a package's outputs, and `npumake analyze` its noise"),
    Option("inputShapeDict", _MAPPING, REFUSED, "a package has one shape for each input: give `feed_dict`"),
    Option("modelPaths", _PATHS, NOTICE, "not used: the call or the command names the model"),
    Option("resourceManagement", _MAPPING, NOTICE, _HOST, {}),
    *(
        Option(key, _ANY, NOTICE, _HOST)
        for key in (
            "runtimeOptions",
            "bufferMode",
            "dtype",
            "debug",
            "trace",
            "forceNpuInputReposition",
            "forceNpuOutputReposition",
        )
    ),
    Option(OWN, _MAPPING, EFFECT, "npumake's own compile settings, which the keys above overrule"),
    Option("config_save_path", _TEXT, EFFECT, "Writes the config as it was resolved, before compiling"),
    Option("tokenizer", _ANY, NOTICE, "not used: the tokenizer is read from where the model was loaded from"),
    Option("feed_dict", _ANY, EFFECT, "A module's example inputs, or the shapes for a file's open sizes"),
    Option(
        "save_subgraph_type",
        _one_of(0, 1, 2, 3, 4),
        NOTICE,
        "an MBLT always holds the whole graph and its weights",
        0,
        exact=(2,),
    ),
    Option("output_subgraph_path", _TEXT, EFFECT, "Also writes the MBLT here"),
    Option(
        "yolo_decode_include",
        _FLAG,
        EFFECT,
        "Lets box decoding join the NPU body",
        sets=lambda on: {"body": {"float_decode": not on}},
    ),
    Option(
        "layer_bias_correction",
        _FLAG,
        EFFECT,
        "`layerBiasCorrection.apply`",
        spells=lambda on: {"layerBiasCorrection.apply": on},
    ),
    Option(
        "dynamic_axes", _ANY, NOTICE, "shapes are static: the package takes only the sizes that it is compiled with"
    ),
    Option("in_dformats", _ANY, NOTICE, "not used: each input's layout is read from the graph"),
    Option(
        "exclude_first_subgraph", _FLAG, REFUSED, "say where the body starts, with `npumake: {body: {inputs: [...]}}`"
    ),
    Option("model_part", _PART, EFFECT, "`encoder` or `decoder`: that half of a Transformers encoder-decoder"),
    Option("target", _PART, EFFECT, "An older name of `model_part`", spells=lambda part: {"model_part": part}),
    Option("model_part_options", _ANY, REFUSED, "give the part's sizes in `feed_dict`"),
    Option("hf_config", _HF_CONFIG, EFFECT, "For a model given by name, `model_kwargs` may set `trust_remote_code`"),
    _older("quantize_method", "calibration.mode", _one_of(*_OLD_MODES), _OLD_MODES.get),
    _older("quantization_mode", "calibration.mode", _one_of(0, 1, 2)),
    _older("quantization_method", "calibration.method", _one_of(0, 1, 2, 3)),
    _older("is_quant_ch", "calibration.method", _FLAG, lambda by_channel: 2 + by_channel),
    _older("quant_output", "calibration.output", _one_of(*_OLD_OUTPUTS), _OLD_OUTPUTS.index),
    _older("quantization_output", "calibration.output", _one_of(0, 1, 2)),
    _older("quantize_percentile", "calibration.maxPercentile.percentile", _SHARE),
    _older("percentile", "calibration.maxPercentile.percentile", _SHARE),
    _older("topk_ratio", "calibration.maxPercentile.topkRatio", _NUMBER),
    _older("singlecore_compile", "inferenceScheme", _FLAG, lambda single: "single" if single else "multi"),
    Option("hist_search_type", _ANY, NOTICE, _OWN_SEARCH),
    *(Option(key, _ANY, NOTICE, _HOST) for key in ("model_nickname", "use_gpu_only_for_calibration")),
    Option("quantization_config", _ANY, REFUSED, "give `calibration_config` and `bit_config`"),
    Option("input_process_config", _ANY, REFUSED, "give `uint8_input_config` and `preprocessing_config`"),
)
OPTIONS = {option.key: option for option in _TABLE}
