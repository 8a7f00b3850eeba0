"""Converts a Transformers decoder, with any encoder before it, to the graph from which cached programs are made."""

import copy
import inspect
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from transformers.modeling_outputs import BaseModelOutput

from npumake.config.settings import InputSetting, Llm
from npumake.errors import ConfigError, warn
from npumake.frontends.converted import Converted, Reference
from npumake.frontends.decoder import DecoderWriter
from npumake.frontends.pytorch.generative.recorder import record
from npumake.frontends.pytorch.generative.tape import Tape, UnwritableError, unbatched
from npumake.frontends.pytorch.generative.text import text_of
from npumake.frontends.pytorch.tokenizer import text_examples
from npumake.frontends.source.source import InMemory, Source
from npumake.graph.language import ENCODER_STATES, LOGITS, MOST_POSITIONS, PADDING, POSITIONS, Text, check_head, unfit
from npumake.numerics import Array

_LAYER_TYPES = {"full_attention", "sliding_attention"}
_POSITION_LIMITS = ("max_target_positions", "max_position_embeddings", "n_positions")


def check_architecture(source: Source, config: Any) -> None:
    """Refuse a model that plainly cannot be compiled with a KV cache, before its weights are read."""
    check_head(source, config.architectures)
    if others := set(getattr(config.get_text_config(), "layer_types", None) or ()) - _LAYER_TYPES:
        raise unfit(source, f'has layers of the type "{min(others)}"')
    if source.inputs and not config.is_encoder_decoder:
        raise ConfigError(f"{source}: a language model's inputs follow from the llm settings\n  remove those given")


def convert_object(source: InMemory) -> Converted:
    """Convert a language model in memory, with the tokenizer of the folder or repository that it came from."""
    check_architecture(source, source.module.config)
    if source.decoder_alone:
        return _convert_decoder(source, copy.deepcopy(source.module).float().cpu().eval())
    if source.module.config.is_encoder_decoder:
        raise ConfigError(f"{source}: has an encoder\n  save it and its processor with save_pretrained, and name that")
    if source.examples is not None:
        warn(f"{source}: the example inputs are not used, since a language model's follow from the llm settings")
    model = copy.deepcopy(source.module).float().cpu().eval()
    return convert_generative(source, model, model.name_or_path, {})


def _convert_decoder(source: InMemory, model: Any) -> Converted:
    """Convert the decoder of an encoder-decoder, for a caller that runs the encoder and picks the tokens itself."""
    examples = source.examples if isinstance(source.examples, Mapping) else {}
    if ENCODER_STATES in examples:
        shape = [1, *examples[ENCODER_STATES].shape[-2:]]
    elif frames := getattr(model.config, "max_source_positions", None):
        shape = [1, frames, model.config.hidden_size]
    else:
        raise ConfigError(
            f"{source}: its config does not give the length of the encoder's result\n"
            f"  give an example:  feed_dict={{'{ENCODER_STATES}': torch.zeros(1, N, {model.config.hidden_size})}}"
        )
    return _converted(source, model, Text(tokenizer=""), {ENCODER_STATES: InputSetting(shape)})


def convert_generative(
    source: Source, model: Any, home: str | Path, encoder_inputs: Mapping[str, InputSetting]
) -> Converted:
    """Convert a model that writes text. `home` is the folder or repository that has its tokenizer."""
    return _converted(source, model, text_of(source, model, home), encoder_inputs)


def _converted(source: Source, model: Any, text: Text, encoder_inputs: Mapping[str, InputSetting]) -> Converted:
    positions = _positions(model.config)
    ports = [
        ir.val(name, ir.DataType.from_numpy(np.dtype(each.dtype or "float32")), each.shape)
        for name, each in encoder_inputs.items()
    ]
    length = min(source.passage_length or Llm.passage_length, positions)
    writer = DecoderWriter(length, positions, ports)
    try:
        graph, metadata = writer.finish(_written_logits(writer, model, positions), text)
    except UnwritableError as error:
        raise unfit(source, str(error)) from error

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        tensors = {name: torch.from_numpy(array) for name, array in feeds.items() if name != POSITIONS}
        with torch.no_grad():
            return {LOGITS: model(**_arguments(tensors), use_cache=False).logits.numpy()}

    ids = np.random.default_rng(0).integers(model.get_output_embeddings().out_features, size=(1, length))
    examples = {str(writer.tokens.name): ids, POSITIONS: np.arange(length)[None]}
    reference = Reference("Transformers", run, examples=text_examples(model.config, encoder_inputs) | examples)
    return Converted(graph, reference, inputs={}, metadata=metadata)


def _written_logits(writer: DecoderWriter, model: Any, positions: int) -> ir.Value:
    """Record the model on a few tokens, and write what it did. The writer adds the masks, so the model gets none."""
    *ports, _, _ = writer.graph.inputs
    shapes = {port: port.shape.numpy() for port in ports if port.shape and port.name != PADDING}
    sizes = {size for shape in (*shapes.values(), *(each.shape for each in model.parameters())) for size in shape}
    tape, inputs = Tape(writer, tokens := _stray_prime(sizes), positions), {}
    for port, shape in (shapes | {writer.tokens: (1, tokens)}).items():
        is_float = port.dtype == ir.DataType.FLOAT
        inputs[str(port.name)] = tensor = torch.zeros(shape, dtype=torch.float32 if is_float else torch.int64)
        step = tape.step(shape, [], lambda port=port: port, is_per_token=port is writer.tokens, scope=port.name)
        tape[tensor] = tape.reshape(step, unbatched(shape))
    counted, name = torch.arange(tokens)[None], f"decoder_{POSITIONS}" if ports else POSITIONS
    tape[counted] = tape.step((1, tokens), [], _refuse_positions, is_per_token=True)
    if name in inspect.signature(model.forward).parameters:
        inputs[name] = counted
    return tape.written(record(tape, model, _arguments(inputs), counted))


def _arguments(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The graph's inputs as the model takes them. Given the encoder's result, it skips the encoder."""
    arguments = dict(tensors)
    if ENCODER_STATES in arguments:
        arguments["encoder_outputs"] = BaseModelOutput(last_hidden_state=arguments.pop(ENCODER_STATES))
    return arguments


def _refuse_positions() -> ir.Value:
    raise UnwritableError("computes with its position_ids outside an embedding")


def _stray_prime(sizes: Collection[int]) -> int:
    """The least prime from 5 on that divides none of the sizes."""
    return next(n for n in count(5) if all(n % factor for factor in range(2, n)) and all(size % n for size in sizes))


def _positions(config: Any) -> int:
    """How many tokens the model takes. Past its original length, LongRoPE turns every key, which outdates the cache."""
    config = config if config.is_encoder_decoder else config.get_text_config()
    limits = [MOST_POSITIONS, *(getattr(config, name, None) for name in _POSITION_LIMITS)]
    if (rotary := getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        limits.append(rotary.get("original_max_position_embeddings"))
    return min(filter(None, limits))
