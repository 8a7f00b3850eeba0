"""Runs a model once, and puts on a tape each PyTorch function that it applies to its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

import torch

from npumake.frontends.pytorch.generative.attention import AttentionSteps, attend, standing_in
from npumake.frontends.pytorch.generative.functions import FUNCTIONS, Function
from npumake.frontends.pytorch.generative.layers import normalization, position_tables
from npumake.frontends.pytorch.generative.tape import Tape, TapeStep, UnwritableError, unbatched


def record(tape: Tape, model: Any, inputs: Mapping[str, Any], positions: Any) -> TapeStep:
    """Call the model on `inputs`, whose steps are on the tape, and return the step of its logits."""
    recorder = _Recorder(tape, positions)
    with ExitStack() as stack, torch.no_grad(), standing_in(model):
        for name, module in model.named_modules():
            stack.enter_context(module.register_forward_pre_hook(partial(recorder.enter, name or "model")))
            stack.enter_context(module.register_forward_hook(recorder.leave, with_kwargs=True))
        with recorder:
            logits = model(**inputs, use_cache=False, return_dict=True).logits
    return tape[logits]


class _Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A function that has no step becomes an error only if the logits turn out to need its result."""

    def __init__(self, tape: Tape, positions: Any) -> None:
        super().__init__()
        self._tape, self._positions, self._outer = tape, positions, list[str]()
        self._functions: dict[str, Function] = {**FUNCTIONS, attend.__name__: AttentionSteps()}

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        tape, name = self._tape, function.__name__.strip("_")
        result = function(*args, **(kwargs := kwargs or {}))
        operands = [step for each in _tensors([args, *kwargs.values()]) if (step := tape.find(each))]
        results = [*_tensors(args[0] if name == "setitem" else result)]
        if not (operands and results):
            return result
        try:
            if name not in self._functions:
                raise UnwritableError(f"calls {name}")
            made = self._functions[name](tape, result, *args, **kwargs)
        except (UnwritableError, TypeError, ValueError) as error:
            what = str(error) if isinstance(error, UnwritableError) else f"calls {name} with unusual arguments"
            refuse = partial(_refuse, f'{what} in "{tape.scope}"')
            made = [tape.step(unbatched(each.shape), operands, refuse) for each in results]
        for tensor, step in zip(results, made if isinstance(made, list) else [made], strict=True):
            tape[tensor] = step
        return result

    def enter(self, name: str, *_: Any) -> None:
        self._outer.append(self._tape.scope)
        self._tape.scope = name

    def leave(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Replace the steps of a layer that is recorded whole."""
        tape, given = self._tape, [*args, *kwargs.values()]
        if next(module.children(), None) is None:
            if any(each is self._positions for each in given):
                for tensor, step in position_tables(tape, module, self._positions, args, kwargs, [*_tensors(result)]):
                    tape[tensor] = step
            elif len(given) == 1 and (norm := normalization(tape, module, given[0], result)):
                tape[result] = norm
        tape.scope = self._outer.pop()


def _refuse(what: str, *_: Any) -> NoReturn:
    raise UnwritableError(what)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        yield from (tensor for each in value for tensor in _tensors(each))
