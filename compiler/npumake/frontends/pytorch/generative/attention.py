"""Records attention whole, through the interface by which Transformers lets a caller supply its kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from npumake.frontends.decoder import Attention
from npumake.frontends.pytorch.generative.tape import Tape, TapeStep, UnwritableError, array_of, unbatched
from npumake.graph.language import PADDING
from npumake.numerics import Array

_KERNEL = "npumake"


@torch.overrides.wrap_torch_function(lambda module, query, *_, **__: (query,))  # type: ignore[untyped-decorator]
def attend(module: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> tuple[Any, None]:
    """Stands in for the kernel. A recording needs only the shape of its result."""
    return query.new_zeros(query.shape[0], query.shape[2], query.shape[1], value.shape[3]), None


@contextmanager
def standing_in(model: Any) -> Iterator[None]:
    """Have every attention layer of the model call `attend`."""
    transformers.AttentionInterface.register(_KERNEL, attend)
    configs = [each.config for each in model.modules() if isinstance(each, transformers.PreTrainedModel)]
    before = [each._attn_implementation for each in configs]
    for config in configs:
        config._attn_implementation = _KERNEL
    try:
        yield
    finally:
        for config, kernel in zip(configs, before, strict=True):
            config._attn_implementation = kernel


class AttentionSteps:
    """Makes the step for each call of `attend`. Its operands tell an encoder's, a decoder's and cross-attention."""

    def __init__(self) -> None:
        self._biases: dict[int, tuple[Any, Array]] = {}  # Layers share the first one's.

    def __call__(
        self,
        tape: Tape,
        results: tuple[Any, None],
        module: Any,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any,
        *,
        scaling: float | None = None,
        sliding_window: int | None = None,
        softcap: float | None = None,
        position_bias: Any = None,
        **others: Any,
    ) -> TapeStep:
        operands, (_, heads, tokens, size) = [tape[each] for each in (query, key, value)], query.shape
        is_decoding, is_causal = operands[0].is_per_token, operands[1].is_per_token
        unknown = [name for name, each in others.items() if torch.is_tensor(each) and each.is_floating_point()]
        if unknown or attention_mask is not None:
            raise UnwritableError(f"gives attention its own {unknown[0] if unknown else 'mask'}")
        if is_causal and not (getattr(module, "is_causal", True) and others.get("is_causal") is not False):
            raise UnwritableError("lets a token see later ones")
        if sliding_window and not is_causal:
            raise UnwritableError("has a sliding window over an encoder's tokens")
        bias = None
        if position_bias is not None and position_bias.any():
            is_masked = is_causal or (not is_decoding and PADDING in (each.name for each in tape.writer.graph.inputs))
            if tape.find(position_bias) or heads != key.shape[1] or not is_masked:
                raise UnwritableError("has a bias of attention that is unlike T5's")
            bias = self._bias(tape, module, position_bias, is_causal)
        window = sliding_window if sliding_window and sliding_window < tape.positions else None
        scale = size**-0.5 if scaling is None else float(scaling)
        layer = Attention(heads, key.shape[1], size, value.shape[3], scale, window, softcap, bias)
        writer = tape.writer
        write = writer.causal_attention if is_causal else writer.cross_attention
        write = write if is_decoding else writer.encoder_attention
        joined = tape.step((tokens, heads * layer.value_size), operands, lambda q, k, v: write(q, k, v, layer))
        return tape.reshape(joined, unbatched(results[0].shape))

    def _bias(self, tape: Tape, module: Any, bias: Any, is_causal: bool) -> Array:
        """An encoder's bias as it is, and a decoder's by distance: that of each position to the first."""
        if id(bias) not in self._biases:
            if is_causal and not hasattr(module, "compute_bias"):
                raise UnwritableError("has a bias of attention that is unlike T5's")
            table = module.compute_bias(tape.positions, 1)[0, :, :, 0].T if is_causal else bias[0]
            self._biases[id(bias)] = bias, array_of(table.contiguous())
        return self._biases[id(bias)][1]
