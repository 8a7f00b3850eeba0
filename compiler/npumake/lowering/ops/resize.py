"""Resize and Upsample, one axis at a time.

Resizing is linear, so resizing an identity matrix in onnxruntime gives its exact coefficients, in every mode and opset.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from npumake.graph.model import Graph, Node
from npumake.graph.session import Session
from npumake.lowering.constraints import at_most, constant, fits_sram, one_of, requires
from npumake.lowering.context import Lowering
from npumake.lowering.network.builder import Part, Pending
from npumake.lowering.network.layers import Kernel, Kind, Operand, Value
from npumake.lowering.registry import Operator, register
from npumake.numerics import Array, Window

MAX_LENGTH = 8192


def _scales(node: Node) -> dict[int, float]:
    """The node's scale for each axis. Empty where it gives sizes instead."""
    rank = len(node.output.shape)
    axes = [axis % rank for axis in node.attributes.get("axes", range(rank))]
    return dict(zip(axes, node.argument("scales", []), strict=False))


def resized_axes(node: Node) -> list[int]:
    pairs = enumerate(zip(node.inputs[0].shape, node.output.shape, strict=True))
    return [axis for axis, (old, new) in pairs if old != new or _scales(node).get(axis, 1) != 1]


def resize_coefficients(node: Node, axis: int) -> Array:
    """The weights of the resize along one axis, as [output position, input position]."""
    old, new, scale = node.inputs[0].shape[axis], node.output.shape[axis], _scales(node).get(axis)
    attributes = {name: value for name, value in node.attributes.items() if name != "axes"}
    # The last axis doubles, because onnxruntime merely copies where the shape does not change.
    amounts = np.array([1, old, new, 2], np.int64) if scale is None else np.array([1, 1, scale, 2], np.float32)
    inputs = ["x", "amounts"] if node.opset < 11 else ["x", "none", "amounts"]
    if scale is None:
        inputs.insert(1, "none")
    if node.opset < 9:
        inputs, attributes["scales"] = ["x"], amounts.tolist()
    graph = helper.make_graph(
        [helper.make_node(node.op, inputs, ["y"], **attributes)],
        "probe",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(amounts, "amounts"),
            numpy_helper.from_array(np.zeros(0, np.float32), "none"),
        ],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", node.opset)])
    identity = np.eye(old, dtype=np.float32)[None, :, :, None]
    resized = Session(Graph(model, {}), optimize=False).run({"x": identity})["y"]
    return np.asarray(np.round(resized[0, :, :, 0].T * 2**16) / 2**16)


def _bands(coefficients: Array) -> list[tuple[range, range, Array]]:
    """Evenly spaced outputs that weigh evenly spaced inputs alike, as (outputs, first inputs, weights)."""
    runs: dict[bytes, list[tuple[list[int], list[int], Array]]] = {}
    for output, row in enumerate(coefficients):
        first, final = np.flatnonzero(row)[[0, -1]].tolist()
        alike = runs.setdefault(row[first : final + 1].tobytes(), [])
        outputs, firsts, _ = alike[-1] if alike else ([], [], row)
        continues = len(outputs) == 1 or (
            len(outputs) > 1
            and (output - outputs[-1], first - firsts[-1]) == (outputs[1] - outputs[0], firsts[1] - firsts[0])
        )
        if continues and first > firsts[-1]:
            outputs.append(output)
            firsts.append(first)
        else:
            alike.append(([output], [first], row[first : final + 1]))
    return [(_as_range(o), _as_range(f), weights) for alike in runs.values() for o, f, weights in alike]


def _as_range(numbers: list[int]) -> range:
    return range(numbers[0], numbers[-1] + 1, numbers[1] - numbers[0] if len(numbers) > 1 else 1)


def _interpolate(lowering: Lowering, x: Value, axis: int, coefficients: Array, channel_axis: int) -> Pending:
    shape = (*x.shape[:axis], len(coefficients), *x.shape[axis + 1 :])
    others = [size for each, size in enumerate(x.shape) if each != channel_axis]
    position = axis - (axis > channel_axis)
    before, after = int(np.prod(others[:position])), int(np.prod(others[position + 1 :]))
    channels = x.shape[channel_axis]
    source = lowering.as_grid(x, channel_axis, (before, x.shape[axis], after, channels))
    parts = []
    for outputs, firsts, weights in _bands(coefficients):
        rows = Operand.of(source[slice(None), firsts.start :, slice(None), slice(None)])
        taps = np.broadcast_to(weights[:, None, None], (channels, len(weights), 1, 1))
        kernel = Kernel(Kind.DEPTHWISE, rows, None, taps, Window((len(weights), 1), (firsts.step, 1)))
        parts.append(
            Part(
                kernel,
                (slice(None), slice(outputs.start, outputs.stop, outputs.step), slice(None), slice(None)),
            )
        )
    return lowering.result(shape, channel_axis, parts, grid=(before, len(coefficients), after, channels))


def _lower(lowering: Lowering, node: Node) -> Value | Pending:
    source, axes = node.inputs[0], resized_axes(node)
    result: Value | Pending = lowering.value(source)
    channel_axis = next(a for a in (lowering.axes[node.output], *range(len(source.shape))) if a not in axes)
    gain = 1.0  # Cubic weights are partly negative, so a result between two axes passes the source's range.
    for axis in reversed(axes):
        x = (
            lowering.store(result, source.name, wide=True, overshoot=(gain - 1) / 2)
            if isinstance(result, Pending)
            else result
        )
        coefficients = resize_coefficients(node, axis)
        gain *= max(float(np.abs(coefficients).sum(1).max()), 1)
        if (np.count_nonzero(coefficients, axis=1) == 1).all():
            result = lowering.take(x, coefficients.argmax(1).tolist(), axis, channel_axis)
        else:
            result = _interpolate(lowering, x, axis, coefficients, channel_axis)
    return result


def _widest_band(node: Node) -> int:
    """A bound on the taps of one output: a cubic's four, which antialiasing widens by the factor of shrinking."""
    shrink = [-(-node.inputs[0].shape[axis] // node.output.shape[axis]) for axis in resized_axes(node)]
    return 4 * max(shrink, default=1) + 2


register(
    Operator(
        _lower,
        [
            constant("roi", "scales", "sizes"),
            one_of("keep_aspect_ratio_policy", "stretch"),
            one_of(
                "coordinate_transformation_mode",
                *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
                "tf_half_pixel_for_nn",
            ),
            requires(
                "resized axes",
                "not all of them",
                lambda node: "all" if len(resized_axes(node)) == len(node.output.shape) else None,
                "add a channel axis",
            ),
            at_most(
                "resized length",
                lambda n: max((t.shape[a] for a in resized_axes(n) for t in (n.inputs[0], n.output)), default=0),
                lambda _: MAX_LENGTH,
                "resize in pieces",
            ),
            fits_sram(lambda node: 4 * _widest_band(node)),
        ],
        reads_axis=1,
    ),
    "Resize",
    "Upsample",
)
