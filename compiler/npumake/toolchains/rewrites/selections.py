"""Turns each chain of operators that only selects or shuffles a map's channels into one step, or into none."""

import math
from dataclasses import dataclass, replace

import numpy as np

from npumake.graph.model import Node, Tensor
from npumake.numerics import Array
from npumake.quantize.per_tensor.graph import Int8Weights, PerTensorGraph
from npumake.toolchains.rewrites.editor import Editor
from npumake.toolchains.rewrites.movement import moved, only_moves


@dataclass(frozen=True)
class _Selection:
    source: Tensor
    channels: list[int]

    @property
    def is_slice(self) -> bool:
        return self.channels == list(range(self.channels[0], self.channels[0] + len(self.channels)))


def merge_selections(body: PerTensorGraph) -> PerTensorGraph:
    """Fold each selection into the convolutions that read it, or else make it a Slice or a 1×1 convolution."""
    editor = Editor(body)
    for node in body.graph.nodes:
        for tensor in node.outputs:
            if selection := _selection(editor, tensor):
                _rewrite(editor, tensor, selection)
    return editor.finished()


def _selection(editor: Editor, tensor: Tensor) -> _Selection | None:
    """The earliest map of which `tensor` is some channels. It is found by moving the positions of that map's values."""
    if len(tensor.shape) not in (3, 4):
        return None
    chain: list[tuple[Node, Tensor]] = []
    source = tensor
    while (node := editor.graph.producer.get(source)) and only_moves(node) and editor.keeps_grid(node):
        chain.insert(0, (node, source))
        source = node.inputs[0]
    for start, (first, _) in enumerate(chain):
        source = first.inputs[0]
        if len(source.shape) != len(tensor.shape) or _pixels(source) != _pixels(tensor):
            continue
        positions = found = np.arange(source.size).reshape(source.shape)
        for node, output in chain[start:]:
            found = moved(node, found, output)
        channels = found[0].reshape(tensor.shape[1], -1)[:, 0] // math.prod(source.shape[2:])
        if channels.max() < source.shape[1] and np.array_equal(found, positions[:, channels]):
            return _Selection(source, channels.tolist())
    return None


def _pixels(tensor: Tensor) -> tuple[int, ...]:
    return tensor.shape[:1] + tensor.shape[2:]


def _rewrite(editor: Editor, tensor: Tensor, selection: _Selection) -> None:
    source, channels, node = selection.source, selection.channels, editor.graph.producer[tensor]
    if channels == list(range(source.shape[1])):
        editor.bypass(tensor, source)
    elif not selection.is_slice:
        for reader in _worth_folding(editor, tensor, selection):
            _fold(editor, reader, selection)
        picks = np.eye(source.shape[1], dtype=bool)[channels]
        select_by_convolution(editor, tensor, source, picks.reshape(*picks.shape, *[1] * (len(tensor.shape) - 2)))
    elif node.inputs[0] is not source:
        bounds = {"starts": [channels[0]], "ends": [channels[-1] + 1], "axes": [1]}
        if node.opset < 10:
            editor.rewrite(tensor, "Slice", [source.name], **bounds)
        else:
            given = [editor.constant(f"{tensor.name}/{name}", np.array(v, np.int64)) for name, v in bounds.items()]
            editor.rewrite(tensor, "Slice", [source.name, *given])


def _worth_folding(editor: Editor, tensor: Tensor, selection: _Selection) -> list[Node]:
    """The convolutions that should read the whole source, with zero weights for the channels that they skip."""
    readers = editor.graph.consumers[tensor]
    dense = [
        node
        for node in readers
        if node.op == "Conv" and node.attributes.get("group", 1) == 1 and node.inputs[1].name in editor.body.weights
    ]
    total, selected = selection.source.shape[1], len(selection.channels)
    if len(set(selection.channels)) < selected:
        return []
    added = sum(node.output.size * math.prod(node.inputs[1].shape[2:]) for node in dense) * (total - selected)
    saved = tensor.size * total if dense == readers and tensor not in editor.graph.outputs else 0
    return dense if added <= saved else []


def _spread(weights: Array, selection: _Selection) -> Array:
    spread = np.zeros((len(weights), selection.source.shape[1], *weights.shape[2:]), np.int8)
    spread[:, selection.channels] = weights
    return spread


def _fold(editor: Editor, conv: Node, selection: _Selection) -> None:
    weights = editor.body.weights[conv.inputs[1].name]
    name = editor.constant(conv.inputs[1].name, replace(weights, integers=_spread(weights.integers, selection)))
    editor.rewrite(conv.output, "Conv", [selection.source.name, name, conv.inputs[2].name], **conv.attributes)


def select_by_convolution(editor: Editor, tensor: Tensor, source: Tensor, picks: Array) -> None:
    """Make `tensor` by a convolution whose windows do not overlap. Each filter of `picks` is true at one tap."""
    # A 1 is 64 steps, since Qualcomm's 16-bit kernels drop the low bits of their sums.
    ones = Int8Weights(64 * picks.astype(np.int8), np.full(1, 1 / 64, np.float32), 0)
    weights = editor.constant(f"{tensor.name}/selection", ones)
    bias = editor.constant(f"{tensor.name}/bias", np.zeros(len(picks), np.float32))
    kernel = list(picks.shape[2:])
    editor.rewrite(tensor, "Conv", [source.name, weights, bias], kernel_shape=kernel, strides=kernel)
