"""The vendor's `hf_config`, which says how Transformers is to load a model that is given by name."""

from collections.abc import Mapping
from typing import Any

from npumake.errors import ConfigError, listing, warn

_TRUST = "trust_remote_code"
_HOW_IT_IS_HELD = ("attn_implementation", "device_map", "dtype", "low_cpu_mem_usage", "torch_dtype", "use_fast")
"""Arguments that choose no other model or tokenizer. npumake always loads float32 on the CPU."""


def model_options(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """npumake's options of the model. Refuse the arguments that would have another model loaded."""
    given = config or {}
    keywords = [
        (f"{side}_kwargs.{key}", key) for side in ("model", "tokenizer") for key in given.get(f"{side}_kwargs", {})
    ]
    refused = [name for name in ("model_args", "tokenizer_args") if given.get(name)]
    if refused := refused + [where for where, key in keywords if key not in (_TRUST, *_HOW_IT_IS_HELD)]:
        raise ConfigError(f"hf_config: {listing(refused)} is refused\n  load the model yourself, and give it as model")
    if unused := [where for where, key in keywords if key != _TRUST]:
        warn(f"hf_config: {listing(unused)}: not used, since npumake loads the model in float32 on the CPU")
    if given.get("loader", "AutoModelForCausalLM") != "AutoModelForCausalLM":
        warn("hf_config: loader: not used, since npumake loads the class that the model's config.json names")
    return {_TRUST: True} if given.get("model_kwargs", {}).get(_TRUST) is True else {}
