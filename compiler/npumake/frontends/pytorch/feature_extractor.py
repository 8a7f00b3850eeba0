"""What a Transformers speech model's processor says of its input, and of the symbols that it gives."""

import json
from typing import Any

import transformers

from npumake.config.preprocessing import AudioStep
from npumake.config.settings import InputSetting
from npumake.errors import warn
from npumake.frontends.framework_errors import reported
from npumake.frontends.pytorch.tokenizer import load_tokenizer
from npumake.frontends.source.source import Source
from npumake.graph.alphabet import Alphabet
from npumake.graph.bundled_preprocessing import BundledPreprocessing

FEATURES, WAVEFORM = "input_features", "input_values"
DEFAULT_SECONDS = 10
_CONFIGS = ("preprocessor_config.json", "processor_config.json")


def audio_defaults(source: Source, model: Any) -> tuple[dict[str, InputSetting], BundledPreprocessing]:
    """Return a speech model's input and audio step, if its extractor has a fixed window or gives a waveform."""
    name = model.main_input_name
    if not any((source.path / each).is_file() for each in _CONFIGS):
        return {}, _unmatched("the model has no feature extractor")
    with reported(f"{source}: its feature extractor cannot be loaded", "check that its files are whole"):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(
            source.path, trust_remote_code=source.trust_remote_code
        )
    kind, fields = type(extractor).__name__, json.loads(extractor.to_json_string())
    is_known = getattr(transformers, kind, None) is type(extractor) and name in extractor.model_input_names
    declared = source.inputs.get(name, InputSetting()).shape
    if is_known and name == FEATURES and hasattr(extractor, "n_samples") and hasattr(extractor, "nb_max_frames"):
        shape, step = [1, extractor.feature_size, extractor.nb_max_frames], AudioStep(fields, extractor.n_samples)
    elif is_known and name == WAVEFORM and extractor.feature_size == 1:
        shape = [1, declared[-1] if declared else DEFAULT_SECONDS * extractor.sampling_rate]
        step = AudioStep(fields, shape[1], repeats=True)
        if not declared:
            warn(
                f"{source.label}: its input takes {DEFAULT_SECONDS} s, and longer clips are cut into windows\n"
                f"  for another length:  inputs: {{{name}: {{shape: [1, N]}}}}  or  --input-shape {name}=1,N"
            )
    else:
        return {}, _unmatched(f"no step does what the model's {kind} does")
    others = [each for each, setting in source.inputs.items() if each != name and not each.startswith("decoder_")]
    if declared not in (None, shape) or others:
        return {name: InputSetting(shape)}, _unmatched(f'a clip gives only "{name}", of the shape {shape}')
    return {name: InputSetting(shape)}, BundledPreprocessing([step])


def _unmatched(what: str) -> BundledPreprocessing:
    return BundledPreprocessing([], unmatched=f"{what}\n  give .npy or .npz files of the model's inputs")


def ctc_metadata(source: Source, model: Any) -> dict[str, str]:
    """The alphabet of a model that was trained with CTC, whose blank is its padding token. Nothing for any other."""
    tokenizer = load_tokenizer(source, source.path) if type(model).__name__.endswith("ForCTC") else None
    if not (tokenizer and (space := getattr(tokenizer, "word_delimiter_token", None))):
        return {}
    spelled = dict.fromkeys(tokenizer.all_special_tokens, "") | {space: " "}
    tokens = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    symbols = [spelled.get(token, token) for token in tokens]
    return Alphabet([each.lower() if getattr(tokenizer, "do_lower_case", False) else each for each in symbols]).metadata
