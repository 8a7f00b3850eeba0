"""`npumake ops`: lists a target's operators."""

import json
from typing import Annotated

import typer


def ops(
    target: Annotated[str, typer.Option("--target", "--target-device", help="A target's name or file.")] = "aries-rb",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Lists the operators that a target's NPU runs, with their limits."""
    from npumake.config.named import find
    from npumake.config.target import read_target
    from npumake.report.operators import operator_table, print_operators

    table = operator_table(read_target(find("target", target)))
    if as_json:
        typer.echo(json.dumps(table, indent=2))
    else:
        print_operators(table)
