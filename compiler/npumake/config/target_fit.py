"""Refuses settings that a target cannot take, before any work is done for it."""

from npumake.config.schemes import schemes_for
from npumake.config.settings import Quantization, Settings
from npumake.config.target import DeviceTarget, Target
from npumake.errors import ConfigError


def check_fit(settings: Settings, target: Target) -> None:
    schemes_for(settings.scheme, target)
    if settings.llm and isinstance(target, DeviceTarget):
        raise ConfigError(
            f"{target.name}: a language model with a KV cache is compiled only for npumake's own targets\n"
            "  choose one such as aries-rb or, for one pass of a fixed length, leave out the llm preset and settings "
            "and give any decoder_input_ids a shape"
        )


def check_fit_with_cache(settings: Settings, target: Target) -> None:
    """Hold an encoder-decoder, which has a KV cache without asking, to all that the llm settings would demand."""
    check_fit(Settings.from_data(settings.to_data() | {"llm": {}, "preprocessing": []}), target)


def is_per_tensor(settings: Settings, target: Target) -> bool:
    """Whether each activation tensor gets one scale, which is the per-tensor quantizer's work."""
    return isinstance(target, DeviceTarget) or settings.quantization.profile != Quantization.profile
