"""The vendor's marks on the examples in `feed_dict`: which axes are dynamic, and which tensor is the mask."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from npumake.errors import ConfigError, listing

PADDING_MASK = "padding_mask"


@dataclass
class Dimension:
    """One size of a wrapped tensor."""

    size: int
    is_dynamic: bool = False

    def set_dynamic(self, is_dynamic: bool = True) -> None:
        self.is_dynamic = is_dynamic


@dataclass
class WrappedTensor:
    name: str
    tensor: Any
    src_shape: list[Dimension]
    is_mask: bool = False


def wrap_tensor(name: str, tensor: Any) -> WrappedTensor:
    """Wrap an example input, so that `src_shape[axis].set_dynamic()` can mark its token axis."""
    if not hasattr(tensor, "shape"):
        raise ConfigError(f'wrap_tensor: "{name}" is a {type(tensor).__name__}\n  give a tensor or an array')
    return WrappedTensor(name, tensor, [Dimension(int(size)) for size in tensor.shape])


def set_attention_mask(wrapped: WrappedTensor, kind: str = PADDING_MASK) -> None:
    """Mark a wrapped input as the mask that is 1 for tokens and 0 for padding."""
    if not isinstance(wrapped, WrappedTensor):
        raise ConfigError(f"set_attention_mask: got a {type(wrapped).__name__}\n  give what wrap_tensor returns")
    if kind != PADDING_MASK:
        raise ConfigError(
            f'set_attention_mask: "{kind}" is refused, and only "{PADDING_MASK}" is known\n'
            "  for a causal mask, compile the decoder with  llm_config=LlmConfig(apply=True)"
        )
    wrapped.is_mask = True


@dataclass(frozen=True)
class Feeds:
    """A `feed_dict`, with the marks taken off its tensors."""

    examples: Any
    dynamic: dict[str, int]
    """The dynamic axis of each example that has one."""
    mask: str | None

    @classmethod
    def of(cls, feed_dict: Any) -> "Feeds":
        if not isinstance(feed_dict, Mapping):
            return cls(feed_dict, {}, None)
        wrapped = {name: each for name, each in feed_dict.items() if isinstance(each, WrappedTensor)}
        axes = {name: [n for n, size in enumerate(x.src_shape) if size.is_dynamic] for name, x in wrapped.items()}
        if wrong := [f'"{name}"' for name, each in axes.items() if len(each) > 1 or each == [0]]:
            raise ConfigError(
                f"feed_dict: {listing(wrong)} may be dynamic only along its tokens\n"
                "  leave the batch and every other axis fixed"
            )
        if len(masks := [name for name, each in wrapped.items() if each.is_mask]) > 1:
            raise ConfigError(f"feed_dict: has the masks {listing(masks)}\n  mark only one with set_attention_mask")
        examples = {**feed_dict, **{name: each.tensor for name, each in wrapped.items()}}
        return cls(examples, {name: each[0] for name, each in axes.items() if each}, next(iter(masks), None))
