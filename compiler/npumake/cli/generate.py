"""`npumake generate`: has a language model write text."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError
from npumake.report.console import printable


def generate(
    file: Annotated[Path, typer.Argument(help="A language model's MXQ.")],
    prompt: Annotated[str, typer.Option(help="The text to go on from or, with --chat, the user's message.")],
    max_new_tokens: Annotated[int, typer.Option(min=1, help="It stops sooner at the model's end of text.")] = 64,
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt in the model's chat template.")] = False,
    temperature: Annotated[float, typer.Option(min=0, help="Above 0, tokens are drawn at random.")] = 0.0,
    seed: Annotated[int | None, typer.Option(min=0, help="For those draws. By default 0.")] = None,
    scheme: options.Scheme = None,
) -> None:
    """Streams text from a language model on the simulator."""
    from npumake.runtime.language import LanguageModel

    if seed is not None and not temperature:
        raise ConfigError("--seed: nothing is drawn at a temperature of 0\n  add --temperature, or leave it out")
    if not isinstance(model := api.load(file, scheme=scheme), LanguageModel):
        raise ConfigError(
            f"{file}: has no KV cache\n  build a language model with the preset llm, or use:  npumake run"
        )
    pieces = model.generate(prompt, max_new_tokens=max_new_tokens, chat=chat, temperature=temperature, seed=seed or 0)
    for piece in pieces:
        sys.stdout.write("\t".join(map(printable, piece.split("\t"))) if sys.stdout.isatty() else piece)
        sys.stdout.flush()
    sys.stdout.write("\n")
