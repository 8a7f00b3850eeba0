"""Reads a Transformers decoder's sizes and weights, for the graph that `frontends.decoder` writes."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npumake.errors import ConfigError, NpumakeError, warn
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.decoder import ACTIVATIONS, Architecture, DecoderBlock, Linear, Norm, decoder_graph
from npumake.frontends.pytorch.tokenizer import load_tokenizer
from npumake.frontends.source.source import InMemory, Source
from npumake.graph.language import LOGITS, MOST_POSITIONS, POSITIONS, TOKENS, Text, check_kind, unfit
from npumake.numerics import Array

_STATIC_ROTATIONS = ("default", "linear", "llama3", "yarn")
"""The others change their frequencies as a text grows, which would outdate the cache."""


def check_architecture(source: Source, config: Any) -> None:
    """Refuse a model that cannot be compiled with a KV cache, before its weights are read."""
    check_kind(source, config.model_type)
    if not (named := next(iter(config.architectures or ()), "ForCausalLM")).endswith(("ForCausalLM", "LMHeadModel")):
        what = f"is a {named}, with no head for the next token"
    elif (activation := _activation(config)) not in ACTIVATIONS:
        what = f'has the activation "{activation}"'
    elif (
        rotation := (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    ) not in _STATIC_ROTATIONS:
        what = f'has a rotary embedding of the type "{rotation}"'
    elif source.inputs:
        raise ConfigError(f"{source}: a language model's inputs follow from the llm settings\n  remove those given")
    else:
        return
    raise unfit(source, what)


def convert_object(source: InMemory) -> Converted:
    """Convert a language model in memory, with the tokenizer of the folder or repository that it came from."""
    check_architecture(source, source.module.config)
    if source.examples is not None:
        warn(f"{source}: the example inputs are not used, since a language model's follow from the llm settings")
    model = copy.deepcopy(source.module).float().cpu().eval()
    return convert_causal(source, model, model.name_or_path)


def convert_causal(source: Source, model: Any, home: str | Path) -> Converted:
    """Convert a causal language model. `home` is the folder or repository that has its tokenizer."""
    text = _text(source, model, home)
    with torch.no_grad():
        architecture = _gpt2(model) if model.config.model_type == "gpt2" else _llama(model)
    tokens = min(source.passage_length or 0, architecture.positions)
    graph, metadata = decoder_graph(architecture, tokens, text)

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        with torch.no_grad():
            return {LOGITS: model(torch.from_numpy(feeds[TOKENS])).logits.numpy()}

    ids = np.random.default_rng(0).integers(len(architecture.embedding), size=(1, tokens))
    reference = Reference("Transformers", run, examples={TOKENS: ids, POSITIONS: np.arange(tokens)[None]})
    return Converted(graph, reference, metadata=metadata)


def _activation(config: Any) -> str:
    return str(config.activation_function if config.model_type == "gpt2" else config.hidden_act)


def _array(tensor: Any) -> Array:
    return np.asarray(tensor.detach().numpy())


def _ends(model: Any) -> tuple[Array, Linear]:
    inward, outward = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    embedding = _array(inward)
    return embedding, Linear("lm_head", embedding if outward is inward else _array(outward))


def _gpt2(model: Any) -> Architecture:
    config, names = model.config, {module: name for name, module in model.named_modules()}

    def linear(module: Any, suffix: str = "", part: slice = slice(None)) -> Linear:
        return Linear(names[module] + suffix, _array(module.weight)[:, part].T.copy(), _array(module.bias)[part])

    def norm(module: Any) -> Norm:
        return Norm(names[module], _array(module.weight), module.eps, _array(module.bias))

    width, size, blocks = config.n_embd, config.n_embd // config.n_head, []
    for number, block in enumerate(model.transformer.h):
        query, key, value = (
            linear(block.attn.c_attn, suffix, slice(n * width, (n + 1) * width))
            for n, suffix in enumerate((".query", ".key", ".value"))
        )
        scale = 1 / (math.sqrt(size) if config.scale_attn_weights else 1)
        scale /= number + 1 if config.scale_attn_by_inverse_layer_idx else 1
        attention = norm(block.ln_1), query, key, value, linear(block.attn.c_proj), scale
        blocks.append(
            DecoderBlock(names[block], *attention, norm(block.ln_2), linear(block.mlp.c_fc), linear(block.mlp.c_proj))
        )
    (embedding, head), positions = _ends(model), _array(model.transformer.wpe.weight)[:MOST_POSITIONS]
    return Architecture(embedding, blocks, norm(model.transformer.ln_f), head, size, _activation(config), positions)


def _llama(model: Any) -> Architecture:
    config, names = model.config, {module: name for name, module in model.named_modules()}

    def linear(module: Any) -> Linear:
        return Linear(names[module], _array(module.weight), None if module.bias is None else _array(module.bias))

    def norm(module: Any) -> Norm:
        return Norm(names[module], _array(module.weight), module.variance_epsilon)

    def block(layer: Any) -> DecoderBlock:
        attention, mlp = layer.self_attn, layer.mlp
        query, key, value, output = (linear(getattr(attention, f"{each}_proj")) for each in "qkvo")
        norms = (norm(attention.q_norm), norm(attention.k_norm)) if hasattr(attention, "q_norm") else None
        first = norm(layer.input_layernorm), query, key, value, output, float(attention.scaling)
        second = norm(layer.post_attention_layernorm), linear(mlp.up_proj), linear(mlp.down_proj)
        return DecoderBlock(names[layer], *first, *second, linear(mlp.gate_proj), norms)

    # Within a sliding window, attention is plainly causal.
    count = min(config.max_position_embeddings, getattr(config, "sliding_window", None) or math.inf, MOST_POSITIONS)
    cos, sin = model.model.rotary_emb(torch.zeros(1), torch.arange(count)[None])
    (embedding, head), size = _ends(model), cos.shape[-1]
    rotation = _array(cos[0, :, : size // 2]), _array(sin[0, :, : size // 2])
    blocks = [block(layer) for layer in model.model.layers]
    return Architecture(embedding, blocks, norm(model.model.norm), head, size, _activation(config), rotation=rotation)


def _text(source: Source, model: Any, home: str | Path) -> Text:
    remedy = "save the model and its tokenizer into one folder with save_pretrained, and name that"
    if not (backend := getattr(tokenizer := load_tokenizer(source, home), "backend_tokenizer", None)):
        raise NpumakeError(f"{source}: has no tokenizer that npumake can run\n  {remedy}")
    ends = (each.eos_token_id for each in (tokenizer, model.generation_config, model.config))
    stop_ids = sorted({int(number) for each in ends if each is not None for number in np.ravel(each)})
    template = tokenizer.chat_template
    special = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    return Text(
        backend.to_str(), stop_ids, template.get("default") if isinstance(template, dict) else template, special
    )
