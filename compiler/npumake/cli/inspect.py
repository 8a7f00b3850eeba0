"""`npumake inspect`: summarizes an MBLT or an MXQ."""

import json
from pathlib import Path
from typing import Annotated

import typer
import yaml

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError, NpumakeError
from npumake.files import read_bytes


def inspect(
    file: Annotated[Path, typer.Argument(help="An MBLT or MXQ file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    disassemble: Annotated[bool, typer.Option("--disassemble", "-d", help="List an MXQ's instructions.")] = False,
    settings: Annotated[bool, typer.Option("--settings", help="Print YAML that pins an MXQ's quantization.")] = False,
    scheme: options.Scheme = None,
) -> None:
    """Summarizes an MBLT or an MXQ."""
    from npumake.graph.mblt import is_mblt, load_mblt
    from npumake.package.container import is_mxq
    from npumake.package.mxq import load_mxq
    from npumake.report.package import describe_package, disassembly
    from npumake.report.package_text import print_package
    from npumake.report.partition import print_partition

    start = read_bytes(file)[:64]
    if is_mblt(start) or (not is_mxq(start) and file.suffix.lower() == ".mblt"):
        if disassemble or settings or scheme:
            option = "--disassemble" if disassemble else "--settings" if settings else "--scheme"
            raise ConfigError(f"{file}: an MBLT is not compiled yet\n  give an MXQ, or leave out {option}")
        report = api.report_partition(load_mblt(file))
        if as_json:
            return typer.echo(json.dumps({"format": "mblt"} | report.to_json(), indent=2))
        return print_partition(report, file.name)
    if not is_mxq(start) and file.suffix.lower() != ".mxq":
        raise NpumakeError(f"{file}: is neither an npumake MBLT nor an MXQ file\n  for a model, use:  npumake parse")
    package = load_mxq(file).under(scheme)
    if settings:
        if disassemble:
            raise ConfigError("--settings and --disassemble print different things\n  give one of them")
        pinned = {"quantization": package.provenance["quantization"]}
        return typer.echo(
            json.dumps(pinned, indent=2) if as_json else yaml.safe_dump(pinned, allow_unicode=True).rstrip()
        )
    if disassemble and package.deployed_files:
        raise ConfigError(
            f"{file}: its code is for {package.target.name}, and only the vendor's tools can list that\n"
            "  leave out --disassemble; to get the files for those tools:  npumake export --deploy"
        )
    summary, lines = describe_package(package), list(disassembly(package)) if disassemble else []
    if as_json:
        return typer.echo(json.dumps(summary.to_json() | ({"disassembly": lines} if disassemble else {}), indent=2))
    print_package(summary, file.name)
    return typer.echo("\n".join(lines)) if lines else None
