"""`npumake profile`: shows where a package's cycles go."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.config.target import NativeTarget
from npumake.errors import ConfigError
from npumake.files import write_bytes
from npumake.graph.entry_points import DECODE
from npumake.report.console import print_line


def profile(
    file: Annotated[Path, typer.Argument(help="An MXQ file.")],
    timeline: Annotated[
        Path | None, typer.Option("--timeline", "--output", "-o", help="Write a .json timeline that Perfetto opens.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="List only so many layers, the slowest first.")] = None,
    scheme: options.Scheme = None,
    decode: Annotated[bool, typer.Option("--decode", help="A language model's decode, not its prefill.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Gives each layer's estimated cycles, utilization, traffic and bottleneck."""
    from npumake.package import profile as cycles
    from npumake.package.mxq import load_mxq
    from npumake.report.profile import print_profile

    if top and as_json:
        raise ConfigError("--top: the JSON always has every layer\n  leave out one of the two")
    if timeline:
        api.check_output(timeline, file)
    package = load_mxq(file).under(scheme).entered_at(DECODE if decode else None)
    if package.deployed_files:
        raise ConfigError(
            f"{file}: is for {package.target.name}, and npumake can time the layers only on its own targets\n"
            "  for the whole model's figures, use  npumake inspect,  or profile deploy/ with the vendor's tools"
        )
    result = cycles.profile(package, events := cycles.events_of(package))
    if timeline:
        write_bytes(timeline, json.dumps(cycles.trace(events, NativeTarget.of(package.target).clock_mhz)).encode())
    if as_json:
        return typer.echo(json.dumps(asdict(result), indent=2))
    print_profile(result, file.name, top)
    return print_line(
        f"wrote {timeline}: open it in Perfetto" if timeline else "for a timeline, add  --timeline FILE.json"
    )
