"""What an imported language model records for the later stages, which then need no framework."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from npumake.errors import ConfigError, NpumakeError, listing
from npumake.files import canonical_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

KEY = "npumake.decoder"
TOKENS, POSITIONS, LOGITS = "input_ids", "position_ids", "logits"
EMBEDDING = "embedding.weight"
KEY_POSITIONS = "key_positions"
"""The position of each token that attention looks at. The mask follows from it."""
PAST = "past."
"""Before a tensor's name, for the input that holds it for earlier tokens."""
KINDS = ("gpt2", "llama", "mistral", "qwen2", "qwen3")
MOST_POSITIONS = 16384
"""A softmax over more keys fits in no target's SRAM."""


def check_kind(model: object, kind: object) -> None:
    if kind not in KINDS:
        raise unfit(model, f'is a "{kind}" model')


def unfit(model: object, what: str) -> NpumakeError:
    return NpumakeError(
        f"{model}: {what}, which cannot be compiled with a KV cache\n"
        f"  take a decoder of the kinds {listing(KINDS)}, or leave out the llm settings for one pass of a fixed length"
    )


def parse_tokenizer(text: str, origin: object) -> "Tokenizer":
    """Make a tokenizer from the text of a tokenizer.json. `origin` names it in errors."""
    try:
        import tokenizers
    except ImportError as error:
        raise ConfigError("text needs the tokenizers library\n  install it:  pip install 'npumake[text]'") from error
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise NpumakeError(
            f"{origin}: is not a tokenizer: {error}\n  use the tokenizer.json that save_pretrained writes"
        ) from error


@dataclass(frozen=True)
class Text:
    """A language model's tokenizer, stop tokens and chat template."""

    tokenizer: str
    """The text of a tokenizer.json."""
    stop_ids: list[int] = field(default_factory=list)
    chat_template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)
    """By the names that templates know them by, as bos_token."""

    def load_tokenizer(self) -> "Tokenizer":
        tokenizer = parse_tokenizer(self.tokenizer, "the model's tokenizer")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


@dataclass(frozen=True)
class Decoder:
    """Describes an imported language model, whose graph takes one passage of any length, with no cache."""

    text: Text
    positions: int
    """How many tokens the model can tell apart."""
    keys: list[str]
    values: list[str]
    """Each layer's tensors, as [1, head, token, channel]."""
    along_keys: list[str]
    """The tensors whose last axis runs over the keys. They have one scale, which then suits any count of those."""

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(asdict(self)).decode()}

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> "Decoder | None":
        if KEY not in metadata:
            return None
        fields = json.loads(metadata[KEY])
        return cls(**fields | {"text": Text(**fields["text"])})
