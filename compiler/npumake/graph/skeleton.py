"""Lists a graph's unknown operators, with the text of a plugin for them that lacks only its function bodies."""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx

from npumake.errors import listing
from npumake.graph.custom import unknown_nodes
from npumake.graph.model import Graph, operator_name
from npumake.plugins.scope import active

_OPENING = """\
import numpy as np

from npumake.plugins import Tensor, decomposition, kernel, shapes

# Where standard operators can say it, one function replaces an operator's two, and may reach the NPU:
#   @decomposition("my.domain.Double")
#   def double(op, x):
#       return op.Mul(x, 2)"""

_FUNCTIONS = """\
# {signature}
@shapes({operator!r})
def {name}_shapes({parameters}):
    raise NotImplementedError  # return {tensors}


@kernel({operator!r})
def {name}({parameters}):
    raise NotImplementedError  # return {arrays}"""

_TAKEN = frozenset(("np", "Tensor", "decomposition", "kernel", "shapes"))


def describe_unknown(graph: Graph) -> str | None:
    """Write the error for unknown operators. It ends in a plugin skeleton, unindented so that it can be pasted."""
    holders: dict[str, dict[str, None]] = defaultdict(dict)
    kinds: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for holder, node in unknown_nodes(graph):
        holders[operator_name(node)][f'"{holder.name}"'] = None
        kinds[operator_name(node)].append(node)
    if not kinds:
        return None
    lines = [f"node {listing(names)}: {operator} is an unknown operator" for operator, names in holders.items()]
    if others := active().named_operators:
        lines.append(f"  the plugins that were named define: {listing(others, most=20)}")
    lines += [
        "  neither the NPU nor onnxruntime runs these. Save what follows as ops.py, fill it in, and name it:",
        "  plugins: [ops.py]  in the manifest, or  --plugin ops.py. An onnxruntime operator library is named alike.",
    ]
    taken = set(_TAKEN)
    functions = [_functions(graph, nodes, _new_name(nodes[0].op_type, taken)) for nodes in kinds.values()]
    return "\n".join(lines) + "\n\n" + "\n\n\n".join([_OPENING, *functions])


def _functions(graph: Graph, nodes: Sequence[onnx.NodeProto], name: str) -> str:
    first, outputs = nodes[0], max(len(node.output) for node in nodes)
    return _FUNCTIONS.format(
        signature=f"({_types(graph, first.input)}) -> ({_types(graph, first.output)})",
        operator=operator_name(first),
        name=name,
        parameters=", ".join(_parameters(nodes)),
        tensors=", ".join(['Tensor("float32", [1, ...])'] * outputs),
        arrays="a NumPy array" if outputs == 1 else f"{outputs} NumPy arrays",
    )


def _parameters(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """Write a parameter list that fits all of the nodes: what only some of them have is optional."""
    attribute_names = [[each.name for each in node.attribute] for node in nodes]
    attributes = dict.fromkeys(name for names in attribute_names for name in names)
    counts = [len(node.input) for node in nodes]
    names = ["x"] if max(counts) == 1 else [f"x{number}" for number in range(1, max(counts) + 1)]
    inputs = [name + "=None" * (index >= min(counts)) for index, name in enumerate(names)]
    spelled = [name for name in attributes if _is_name(name) and name not in (*names, "attributes")]
    named = [name + "=None" * any(name not in each for each in attribute_names) for name in spelled]
    rest = ["**attributes"] * (len(spelled) < len(attributes))
    # Where the inputs go by position only, an attribute may have the name of one.
    return [*inputs, *["/"] * bool(inputs and rest), *["*"] * bool(named), *named, *rest]


def _types(graph: Graph, names: Iterable[str]) -> str:
    tensors = [graph.tensors.get(name) for name in names]
    return ", ".join(f"{t.dtype} {list(t.dims)}" if t and t.dtype and t.dims is not None else "?" for t in tensors)


def _new_name(op_type: str, taken: set[str]) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", op_type).lower()
    name = name if _is_name(name) else f"op_{name}"
    while not taken.isdisjoint(both := (name, f"{name}_shapes")):
        name += "_"
    taken.update(both)
    return name


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)
