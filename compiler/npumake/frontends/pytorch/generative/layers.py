"""Layers that are recorded whole, since each family spells them in its own way. They are known by what they compute."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from npumake.frontends.pytorch.generative.tape import Tape, TapeStep, array_of, unbatched

_FAR_ABOVE_EPSILON = 2.0**20


def normalization(tape: Tape, module: Any, x: Any, result: Any) -> TapeStep | None:
    """The step of a module that is a layer or an RMS normalization over the last axis, and None for any other."""
    epsilon = getattr(module, "eps", getattr(module, "variance_epsilon", None))
    if not (isinstance(epsilon, float) and tape.find(x) and tape.find(result) and result.shape == x.shape):
        return None
    shape = (*(1 if size == tape.tokens else size for size in x.shape[:-1]), x.shape[-1])

    def first_row(rows: Any) -> Any:
        return module.forward(rows.expand(shape)).reshape(-1, shape[-1])[0]

    # Rows of an even length then have a mean of 0, and become 0 and ±1 under either normalization.
    signs = 1.0 - 2 * (torch.arange(shape[-1]) % 2)
    bias = first_row(0 * signs)
    gain = (first_row(_FAR_ABOVE_EPSILON * signs) - bias) * signs
    probe = (1 + torch.randn(shape, generator=torch.Generator().manual_seed(0))) * epsilon**0.5
    forms = (
        (torch.nn.functional.rms_norm(probe, shape[-1:], gain, epsilon), None),
        (torch.nn.functional.layer_norm(probe, shape[-1:], gain, bias, epsilon), array_of(bias)),
    )
    for expected, offset in forms:
        if torch.dist(module.forward(probe), expected) <= 1e-4 * expected.norm():
            options = array_of(gain), epsilon, offset
            return tape.step(tape[x].shape, [tape[x]], lambda x, options=options: tape.writer.norm(x, *options))
    return None


def position_tables(
    tape: Tape, module: Any, positions: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]
) -> Iterator[tuple[Any, TapeStep]]:
    """Each result of a module that takes the positions, such as a rotary embedding, with its lookup in a table."""
    every = torch.arange(tape.positions)[None]
    tables = module.forward(
        *(every if each is positions else each for each in args),
        **{name: every if each is positions else each for name, each in kwargs.items()},
    )
    for result, table in zip(results, tables if isinstance(tables, tuple) else [tables], strict=False):
        if result.shape[:2] == (1, tape.tokens) and table.shape == (1, tape.positions, *result.shape[2:]):
            rows = array_of(table[0])
            step = tape.step(
                unbatched(result.shape), [], lambda rows=rows: tape.writer.by_position(rows), is_per_token=True
            )
            yield result, step
