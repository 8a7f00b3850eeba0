"""Tiny decoders with random weights, and text for them, made without a framework."""

import numpy as np
import onnx
import tokenizers

from npumake.frontends.decoder import Attention, DecoderWriter
from npumake.graph.language import Text
from npumake.graph.storage import save_graph

END, POSITIONS, PASSAGE = "<|end|>", 96, 24
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}[assistant]"


def byte_tokenizer():
    """One token for each byte, and then the end of a text."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({each: n for n, each in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    return tokenizer


class RandomDecoder(DecoderWriter):
    """`llama` has rotary embeddings, two query heads for each key head, a gate and tied embeddings; `gpt2` has none."""

    def __init__(self, kind, width=32, hidden=80, layers=2, head_size=8):
        super().__init__(PASSAGE, POSITIONS)
        self._random, self._is_llama, self._width = np.random.default_rng(0), kind == "llama", width
        heads, table = width // head_size, self._normal(257, width, size=0.3)
        self._layer = Attention(heads, heads // (1 + self._is_llama), head_size, head_size, head_size**-0.5)
        self.scope = "embedding"
        x = self.embedding(table, self.tokens)
        if self._is_llama:
            angles = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, head_size // 2)).astype(np.float32)
            cos, sin = np.cos(angles), np.sin(angles)
            self._rotation = [self.by_position(np.stack(pair, 1)[:, None]) for pair in ((cos, cos), (-sin, sin))]
        else:
            x = self.add("Add", x, self.by_position(self._normal(POSITIONS, width, size=0.3)))
        for number in range(layers):
            x = self._feed_forward(f"layers.{number}", self._attend(f"layers.{number}", x), hidden)
        x, self.scope = self._norm("norm", x), "head"
        self.logits = self.linear(x, table if self._is_llama else self._normal(257, width, size=0.3))

    def _normal(self, *shape, size=1.0):
        return self._random.standard_normal(shape, np.float32) * np.float32(size)

    def _linear(self, name, x, outputs, inputs):
        self.scope, weight = name, self._normal(outputs, inputs, size=inputs**-0.5)
        return self.linear(x, weight, None if self._is_llama else self._normal(outputs, size=0.1))

    def _norm(self, name, x):
        self.scope, gain = name, 1 + self._normal(self._width, size=0.1)
        return self.norm(x, gain, 1e-5, None if self._is_llama else self._normal(self._width, size=0.1))

    def _attend(self, name, x):
        layer, normed, parts = self._layer, self._norm(f"{name}.norm1", x), []
        for part, heads in {"query": layer.heads, "key": layer.key_heads, "value": layer.key_heads}.items():
            rows = self._linear(f"{name}.{part}", normed, heads * layer.key_size, self._width)
            if self._is_llama and part != "value":
                halves, (cos, sin) = self.add("Reshape", rows, [-1, heads, 2, layer.key_size // 2]), self._rotation
                swapped = self.add("Slice", halves, [-1], [-3], [2], [-1])
                rows = self.add("Add", self.add("Mul", halves, cos), self.add("Mul", swapped, sin))
            parts.append(self.add("Transpose", self.add("Reshape", rows, [-1, heads, layer.key_size]), perm=[1, 0, 2]))
        self.scope = f"{name}.attention"
        mixed = self.causal_attention(*parts, layer)
        return self.add("Add", self._linear(f"{name}.output", mixed, self._width, self._width), x)

    def _feed_forward(self, name, x, size):
        normed = self._norm(f"{name}.norm2", x)
        hidden = self._linear(f"{name}.up", normed, size, self._width)
        if self._is_llama:
            gate = self._linear(f"{name}.gate", normed, size, self._width)
            hidden = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), hidden)
        else:
            hidden = self.add("Gelu", hidden, approximate="tanh")
        return self.add("Add", self._linear(f"{name}.down", hidden, self._width, size), x)


def save_decoder(file, kind="llama", **sizes):
    text = Text(byte_tokenizer().to_str(), [256], TEMPLATE if kind == "llama" else None, {"eos_token": END})
    writer = RandomDecoder(kind, **sizes)
    graph, metadata = writer.finish(writer.logits, text)
    onnx.helper.set_model_props(graph.proto, dict(metadata))
    save_graph(graph, file)
    return file


def prose(seed, words=200):
    random = np.random.default_rng(seed)
    return " ".join("".join(random.choice(list("etaoinshrdluETAé,."), random.integers(1, 8))) for _ in range(words))


def save_text(folder, seed=0, words=200):
    folder.mkdir(exist_ok=True)
    (folder / "text.txt").write_text(prose(seed, words), encoding="utf-8")
    return folder
