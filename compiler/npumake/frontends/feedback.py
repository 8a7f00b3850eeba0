"""Checks the user's pairs of a fed-back input and its output against the imported graph."""

from collections.abc import Iterator, Mapping

from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, listing, suggestion
from npumake.graph import language
from npumake.graph.entry_points import Feedback
from npumake.graph.feedback import outputs_like
from npumake.graph.model import Graph, Tensor


def declared_feedback(graph: Graph, settings: Mapping[str, InputSetting], label: str) -> list[Feedback]:
    """Return the pairs that the settings declare, or raise an error that lists all those that cannot be."""
    feedback = [Feedback(name, each.fed_from) for name, each in sorted(settings.items()) if each.fed_from is not None]
    problems = [
        f'{label}: input "{each.input}" {problem}'
        for each in feedback
        for problem in _problems(graph, each, settings[each.input])
    ]
    if feedback and not problems and len(feedback) == len(graph.inputs):
        problems = [f"{label}: every input is fed back, so samples have nothing to give\n  remove  from  for one"]
    if problems:
        raise ConfigError("\n".join(problems))
    return feedback


def _problems(graph: Graph, pair: Feedback, setting: InputSetting) -> Iterator[str]:
    inputs, outputs = ({tensor.name: tensor for tensor in each} for each in (graph.inputs, graph.outputs))
    if setting.value is not None:
        yield "has both a value and an output to be fed from\n  remove one of them"
    elif language.KEY in graph.metadata:
        yield "cannot be fed back, since npumake keeps a language model's state itself\n  remove its  from"
    elif pair.input not in inputs:
        yield f"is not among the model's\n  {suggestion(pair.input, inputs)}"
    elif pair.output not in outputs:
        yield f'is fed from "{pair.output}", which is not an output\n  {suggestion(pair.output, outputs)}'
    elif pair.output not in (fitting := outputs_like(graph, inputs[pair.input])):
        others = listing(f'"{name}"' for name in fitting)
        remedy = f"name an output that fits: {others}" if fitting else "export the model with the same shape for both"
        shown = f'is {_shown(inputs[pair.input])}, but its output "{pair.output}" is {_shown(outputs[pair.output])}'
        yield f"{shown}\n  {remedy}"


def _shown(tensor: Tensor) -> str:
    sizes = "of unknown rank" if tensor.dims is None else str(list(tensor.dims)).replace("None", "?")
    return f"{tensor.dtype} {sizes}"
