"""What an imported language model records for the later stages, which then need no framework."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from npumake.errors import ConfigError, NpumakeError
from npumake.files import canonical_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

KEY = "npumake.decoder"
TOKENS, POSITIONS, LOGITS = "input_ids", "position_ids", "logits"
DECODER_TOKENS, PADDING = "decoder_input_ids", "attention_mask"
"""The tokens of a decoder that follows an encoder, and the input that is 0 where the encoder's text is padded."""
DECODER_STATES, ENCODER_STATES = "decoder_hidden_states", "encoder_hidden_states"
"""The inputs of a decoder that is compiled without its encoder: its tokens' embeddings, and the encoder's result."""
EMBEDDING = "embedding.weight"
"""How the name of each table of token embeddings starts."""
KEY_POSITIONS = "key_positions"
"""The position of each token that attention looks at. The mask follows from it."""
PAST, NEWEST = "past.", "newest."
"""Before a cached tensor's name: the input that holds it for earlier tokens, and the rows that a step adds."""
MOST_POSITIONS = 16384
"""A softmax over more keys fits in no target's SRAM."""
TEXT_SPACING = 2 * MOST_POSITIONS
"""After an encoder, a passage may hold several texts that do not see each other. Their positions start so far apart."""
_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def check_head(model: object, architectures: Sequence[str] | None) -> None:
    """Refuse a Transformers model whose config names a class that does not predict the next token."""
    if architectures and not architectures[0].endswith(_HEADS):
        raise unfit(model, f"is a {architectures[0]}, with no head for the next token")


def unfit(model: object, what: str) -> NpumakeError:
    return NpumakeError(
        f"{model}: {what}, which cannot be compiled with a KV cache\n"
        f"  for one pass of a fixed length, leave out the llm settings and give any {DECODER_TOKENS} a shape"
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
    opening: list[list[int]] = field(default_factory=list)
    """After an encoder: for each of the first tokens, the ids among which the model chooses, such as languages."""
    suppressed_ids: list[int] = field(default_factory=list)
    suppressed_first_ids: list[int] = field(default_factory=list)
    """The tokens that are never written after the opening, and those that are not written straight after it."""

    def load_tokenizer(self) -> "Tokenizer":
        tokenizer = parse_tokenizer(self.tokenizer, "the model's tokenizer")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


@dataclass(frozen=True)
class Decoder:
    """Describes an imported language model. Its graph takes one passage of any length, with no cache.

    That graph may start with an encoder, whose inputs have fixed sizes.
    """

    text: Text
    positions: int
    """How many tokens the model can tell apart."""
    keys: list[str]
    values: list[str]
    """Each layer's tensors, as [1, head, token, channel]."""
    along_keys: list[str]
    """The tensors whose last axis runs over the keys. They have one scale, which then suits any count of those."""
    encoded: list[str] = field(default_factory=list)
    """The keys and values that an encoder gives the decoder's cross-attention."""
    embeddings: str | None = None
    """Where the graph starts after the lookup of its tokens: the input that takes their [token, channel] rows."""

    @property
    def tokens(self) -> str:
        """The name of the input that takes the decoder's tokens, as ids or as embeddings."""
        return self.embeddings or (DECODER_TOKENS if self.encoded else TOKENS)

    @property
    def metadata(self) -> dict[str, str]:
        return {KEY: canonical_json(asdict(self)).decode()}

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> "Decoder | None":
        if KEY not in metadata:
            return None
        fields = json.loads(metadata[KEY])
        return cls(**fields | {"text": Text(**fields["text"])})
