"""`npumake serve`: serves packages to Triton's clients."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli import options
from npumake.errors import ConfigError
from npumake.plugins.scope import activated
from npumake.report.console import print_line

GRPC_PORT, HTTP_PORT = 8001, 8000


def serve(
    folder: Annotated[Path, typer.Argument(help="A folder of MXQ files, such as build.")],
    grpc_port: Annotated[
        int | None, typer.Option("--grpc-port", min=0, max=65535, help=f"By default {GRPC_PORT}. 0 is any free port.")
    ] = None,
    http_port: Annotated[
        int | None, typer.Option("--http-port", min=0, max=65535, help=f"By default {HTTP_PORT}. 0 is any free port.")
    ] = None,
    host: Annotated[str, typer.Option("--host", help="0.0.0.0 lets in anyone who reaches the machine.")] = "127.0.0.1",
    target: Annotated[
        str | None,
        typer.Option("--target", "--target-device", help="Serve only this target's, under the models' own names."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option("--workers", min=1, help="Inferences at once. By default, one for each core.")
    ] = None,
    max_queue: Annotated[int, typer.Option("--max-queue", min=0, help="Requests that may wait for a worker.")] = 128,
    max_message_mib: Annotated[int, typer.Option("--max-message-mib", min=1, max=2047, help="A request's size.")] = 64,
    plugin: options.Plugins = None,
) -> None:
    """Serves every MXQ under a folder to Triton's clients, over KServe v2 gRPC and HTTP.

    FOLDER/x.mxq is the model x, and build/net/aries-rb/model.mxq is net.aries-rb. Rebuilt packages are picked up.
    """
    require_serve_extra("serve")
    from npumake.serve.server import ListeningPort, serve
    from npumake.serve.service import Limits

    # Whoever names one port may not care for the other protocol, whose port another program may have.
    grpc = (
        ListeningPort("--grpc-port", GRPC_PORT, http_port is None)
        if grpc_port is None
        else ListeningPort("--grpc-port", grpc_port)
    )
    http = (
        ListeningPort("--http-port", HTTP_PORT, grpc_port is None)
        if http_port is None
        else ListeningPort("--http-port", http_port)
    )
    limits = Limits(workers or api.all_cores(), max_queue, max_message_mib << 20)
    with activated(plugin):
        serve(folder, target, host, grpc, http, limits, print_line)


def require_serve_extra(what: str) -> None:
    if not all(map(find_spec, ("aiohttp", "grpc", "msgspec", "tritonclient"))):
        raise ConfigError(f"{what} needs the serve extra\n  install it:  pip install 'npumake[serve]'")
