"""`npumake view`: draws an MBLT."""

import logging
import webbrowser
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.errors import ConfigError, NpumakeError
from npumake.files import read_bytes, write_bytes
from npumake.report.console import print_line


def view(
    file: Annotated[Path, typer.Argument(help="An MBLT file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write. By default, the MBLT's path with .html.")
    ] = None,
    netron: Annotated[bool, typer.Option("--netron", help="Also open the MBLT in Netron, until Ctrl-C.")] = False,
) -> None:
    """Draws an MBLT's graph and its CPU/NPU split, as one HTML file that works offline and holds no weights."""
    from npumake.graph.mblt import load_mblt
    from npumake.package.container import is_mxq
    from npumake.report.view.page import render_page

    if netron and not find_spec("netron"):
        raise ConfigError("--netron: Netron is not installed\n  install it:  pip install netron")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{output}: the view is an HTML file\n  give --output a name that ends in .html")
    if is_mxq(read_bytes(file)):
        raise NpumakeError(
            f"{file}: is an MXQ package, whose body is instructions and not a graph\n"
            "  view the MBLT that it was built from, or summarize the package:  npumake inspect"
        )
    output = output or file.with_suffix(".html")
    api.check_output(output, file)
    mblt = load_mblt(file)
    write_bytes(output, render_page(mblt, str(Path(*file.parts[-3:]))))
    print_line(f"wrote {output}")
    if netron:
        _open_in_netron(file)


def _open_in_netron(file: Path) -> None:
    import netron

    from npumake.report.view.in_netron import served

    logging.getLogger("netron").setLevel(logging.WARNING)
    with served(file) as address:
        print_line(f"Netron shows {file} at {address}; press Ctrl-C to stop")
        webbrowser.open(address)
        netron.wait()
