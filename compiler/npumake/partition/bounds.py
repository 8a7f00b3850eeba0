"""The user's own limits on the body, given as tensor names."""

from npumake.config.settings import Body
from npumake.errors import ConfigError, suggestion
from npumake.graph.mblt import Reason, ReasonKind
from npumake.graph.model import Graph, Node, Tensor


def out_of_bounds(graph: Graph, body: Body) -> dict[Node, Reason]:
    computed = {t.name: t for t in graph.tensors.values() if t in graph.producer or t in graph.inputs}
    problems = [
        f'compile.body.{side}: the imported graph has no tensor "{name}"\n  {suggestion(name, computed)}'
        for side, names in (("inputs", body.inputs), ("outputs", body.outputs))
        for name in names
        if name not in computed
    ]
    if problems:
        raise ConfigError("\n".join(problems))

    def feeding(names: list[str]) -> set[Node]:
        return graph.ancestors(graph.producer[computed[name]] for name in names if computed[name] in graph.producer)

    before = Reason(
        "body.inputs", "it comes before them", ", ".join(body.inputs), "name earlier tensors", kind=ReasonKind.CHOICE
    )
    after = Reason(
        "body.outputs", "they do not need it", ", ".join(body.outputs), "name later tensors", kind=ReasonKind.CHOICE
    )
    excluded = dict.fromkeys(feeding(body.inputs), before)
    if body.outputs:
        needed = feeding(body.outputs)
        excluded |= {node: after for node in graph.nodes if node not in needed and node not in excluded}
    return excluded


def check_bounds(body: Body, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
    """Refuse tensors that `compile.body` names but that did not end up on the body's boundary."""
    problems = [
        f'compile.body.{side}: "{name}" cannot be one of the body\'s {side}, which are '
        f"{', '.join(tensor.name for tensor in actual)}\n"
        "  name tensors between which the NPU can run every node; `npumake parse` without this setting shows them"
        for side, names, actual in (("inputs", body.inputs, inputs), ("outputs", body.outputs, outputs))
        for name in names
        if name not in {tensor.name for tensor in actual}
    ]
    if problems:
        raise ConfigError("\n".join(problems))
