"""Tiny decoders with random weights, and text for them, made without a framework."""

import numpy as np
import onnx
import tokenizers

from npumake.frontends.decoder import Architecture, DecoderBlock, Linear, Norm, decoder_graph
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


def architecture(kind, width=32, hidden=80, layers=2, head_size=8):
    """`llama` has rotary embeddings, two query heads for each key head, a gate and tied embeddings; `gpt2` has none."""
    random, is_llama = np.random.default_rng(0), kind == "llama"

    def normal(*shape, size=1.0):
        return random.standard_normal(shape, np.float32) * np.float32(size)

    def linear(name, outputs, inputs):
        return Linear(name, normal(outputs, inputs, size=inputs**-0.5), None if is_llama else normal(outputs, size=0.1))

    def norm(name):
        return Norm(name, 1 + normal(width, size=0.1), 1e-5, None if is_llama else normal(width, size=0.1))

    def block(name):
        shared = width // 2 if is_llama else width
        sizes = {"query": width, "key": shared, "value": shared, "output": width}
        attention = [linear(f"{name}.{part}", size, width) for part, size in sizes.items()]
        up, down = linear(f"{name}.up", hidden, width), linear(f"{name}.down", width, hidden)
        gate = linear(f"{name}.gate", hidden, width) if is_llama else None
        return DecoderBlock(
            name, norm(f"{name}.norm1"), *attention, head_size**-0.5, norm(f"{name}.norm2"), up, down, gate
        )

    embedding, blocks = normal(257, width, size=0.3), [block(f"layers.{n}") for n in range(layers)]
    if not is_llama:
        head, positions = Linear("head", normal(257, width, size=0.3)), normal(POSITIONS, width, size=0.3)
        return Architecture(embedding, blocks, norm("norm"), head, head_size, "gelu_new", positions)
    angles = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, head_size // 2)).astype(np.float32)
    rotation = np.cos(angles), np.sin(angles)
    return Architecture(
        embedding, blocks, norm("norm"), Linear("head", embedding), head_size, "silu", rotation=rotation
    )


def save_decoder(file, kind="llama", **sizes):
    text = Text(byte_tokenizer().to_str(), [256], TEMPLATE if kind == "llama" else None, {"eos_token": END})
    graph, metadata = decoder_graph(architecture(kind, **sizes), PASSAGE, text)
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
