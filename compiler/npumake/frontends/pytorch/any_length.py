"""Converts an encoder so that its package takes any count of tokens, up to the one that it is compiled for."""

import copy
import inspect
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from npumake.errors import ConfigError, listing, warn
from npumake.frontends.converted import Converted
from npumake.frontends.pytorch.call import call_for, to_tensors
from npumake.frontends.pytorch.eager import convert_module, prepared
from npumake.frontends.pytorch.module_run import evaluating, reference_for
from npumake.frontends.pytorch.results import named_tensors, to_arrays
from npumake.frontends.pytorch.tokenizer import DEFAULT_LENGTH, position_limit
from npumake.frontends.source.source import InMemory, OpenAxes
from npumake.graph.any_length import AnyLength
from npumake.graph.language import PADDING, TOKENS
from npumake.numerics import Array, sqnr_db

EMBEDDINGS = "embeddings"
"""The input of a model that starts after its embedding layer."""
LEAST_AGREEMENT_DB = 50.0
"""Between the outputs with and without filling. A mask that hides it leaves only float rounding."""


def convert_object(source: InMemory, asked: OpenAxes) -> Converted:
    model = prepared(source.module)
    parameters = inspect.signature(model.forward).parameters
    call = call_for(source, list(parameters.values()), {})
    given, mask = to_arrays(call.tensors), asked.mask or PADDING
    constants = {name: value for name, value in call.arguments.items() if name not in given}
    axes = {name: axis - given[name].ndim for name, axis in asked.axes.items() if name != mask}
    if mask not in {*given, *parameters} or not axes:
        raise ConfigError(
            f"{source}: can take any length only with a dynamic input, and a mask of [batch, tokens] that hides padding"
            '\n  mark the mask with  set_attention_mask(feed_dict[NAME], "padding_mask"),  or leave out set_dynamic'
        )
    layer = _embedding_layer(model) if asked.takes_embeddings and TOKENS in axes else None
    lengths = AnyLength(0, mask, axes, {}, layer is not None)
    count, (first, axis) = lengths.count(given), next(iter(axes.items()))
    given.setdefault(mask, np.ones((*given[first].shape[:axis], count), np.int64))
    reference_for(source, model, call)  # Which says what is wrong, if the model does not run on its example.
    if layer is not None:
        given, axes = {EMBEDDINGS: _embedded(model, layer, given, constants), mask: given[mask]}, {EMBEDDINGS: -2}
    lengths = replace(lengths, length=_length(source, model, max(count, asked.least_length)), inputs=axes)
    shell = _shell(model, layer, constants, [])
    lengths = replace(lengths, outputs=_token_axes(source, shell, lengths, given))
    # A script that wants one vector for a text reads the first output.
    shell = _shell(model, layer, constants, [*lengths.outputs])
    examples = lengths.filled({name: _shorter(lengths, name, array) for name, array in given.items()})
    converted = convert_module(replace(source, module=shell, examples=to_tensors(examples)), shell, {})
    return replace(converted, metadata={**converted.metadata, **lengths.metadata})


def _length(source: InMemory, model: Any, wanted: int) -> int:
    limit = position_limit(model) if isinstance(model, transformers.PreTrainedModel) else sys.maxsize
    # Nothing tells how many tokens any other network can take, so it is asked for no more than the caller's.
    length = min(max(wanted, DEFAULT_LENGTH if isinstance(model, transformers.PreTrainedModel) else 0), limit)
    if length < limit:
        warn(f"{source}: the package takes up to {length} tokens\n  for more, give a longer example in feed_dict")
    return length


def _embedding_layer(model: Any) -> Any:
    """The module that holds a Transformers model's table of tokens with any others and their norm, or the table."""
    if not isinstance(model, transformers.PreTrainedModel):
        return None
    table = model.get_input_embeddings()
    holder = next(each for each in model.modules() if any(child is table for child in each.children()))
    return table if isinstance(holder, transformers.PreTrainedModel) else holder


def _embedded(model: Any, layer: Any, given: Mapping[str, Array], constants: Mapping[str, Any]) -> Array:
    seen = []
    with evaluating(model), layer.register_forward_hook(lambda _, __, result: seen.append(result)):
        model(**to_tensors(given), **constants)
    return np.asarray(seen[0].numpy())


def _shell(model: Any, layer: Any, constants: Mapping[str, Any], last: list[str]) -> Any:
    """A module with the model's own layers, which takes tensors by name and gives the outputs named `last` last.

    Where there is an embedding `layer`, the input `EMBEDDINGS` takes the place of its result.
    """

    def forward(**tensors: Any) -> dict[str, Any]:
        names = [*tensors]
        with ExitStack() as stack:
            if layer is not None:
                rows = tensors.pop(EMBEDDINGS)
                tensors[TOKENS] = torch.zeros(rows.shape[:-1], dtype=torch.int64)
                stack.enter_context(layer.register_forward_hook(lambda *_: rows))
            outputs = named_tensors(type(model).forward(shell, **tensors, **constants), names)
        return dict(sorted(outputs.items(), key=lambda each: each[0] in last))

    shell = copy.copy(model)
    shell.forward = forward
    return shell


def _shorter(lengths: AnyLength, name: str, array: Array) -> Array:
    """An example with fewer tokens than the compiled length, so that checks on it meet some filling."""
    axis = -1 if name == lengths.mask else lengths.inputs.get(name)
    return array if axis is None else array.take(range(min(array.shape[axis], max(lengths.length - 1, 1))), axis)


def _token_axes(source: InMemory, shell: Any, lengths: AnyLength, given: Mapping[str, Array]) -> dict[str, int]:
    """Find each output's token axis, from runs with and without filling. Refuse outputs that the filling changes."""
    short = {name: _shorter(lengths, name, array) for name, array in given.items()}
    with evaluating(shell):
        bare, filled = (to_arrays(shell(**to_tensors(each))) for each in (short, lengths.filled(short)))
    axes = {
        name: axis
        for name, array in filled.items()
        for axis in range(-array.ndim, 0)
        if array.shape[axis] == lengths.length != bare[name].shape[axis]
    }
    trimmed = replace(lengths, outputs=axes).trimmed(filled, lengths.count(short))
    if changed := [f'"{name}"' for name in bare if not _agree(bare[name], trimmed[name])]:
        raise ConfigError(
            f'{source}: cannot take any length, since padding that "{lengths.mask}" hides still changes '
            f"{listing(changed)}\n  use a mask that is 1 for tokens and 0 for padding, or leave out set_dynamic"
        )
    return axes


def _agree(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return False
    signal, noise = (float(np.square(x).sum()) for x in (np.float64(expected), np.float64(expected) - actual))
    return not noise or sqnr_db(signal, noise) >= LEAST_AGREEMENT_DB
