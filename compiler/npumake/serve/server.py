"""Opens the ports, serves until a signal comes, and then finishes the requests in hand."""

import asyncio
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from npumake.errors import ConfigError, NpumakeError, warn
from npumake.serve.folder import find_packages
from npumake.serve.grpc_api import grpc_server
from npumake.serve.http_api import http_server
from npumake.serve.repository import Repository
from npumake.serve.service import Limits, Service

SIGNALS = (signal.SIGINT, signal.SIGTERM)
SENDING_SECONDS = 10
"""At the end, how long clients have to take their last answers. An open stream is then closed."""
_DAY = 86400


@dataclass(frozen=True)
class ListeningPort:
    option: str
    number: int
    required: bool = True


def serve(
    folder: Path,
    target: str | None,
    host: str,
    grpc: ListeningPort,
    http: ListeningPort,
    limits: Limits,
    report: Callable[[str], None],
) -> None:
    if not folder.is_dir():
        what = "is not a folder" if folder.exists() else "does not exist"
        raise ConfigError(f"{folder}: {what}\n  name the folder that holds the MXQ files, such as build")
    if not find_packages(folder, target):
        where, remedy = (f' in a folder named "{target}"', "check --target, or ") if target else ("", "")
        raise ConfigError(f"{folder}: holds no MXQ file{where}\n  {remedy}make some:  npumake build")
    service = Service(Repository(folder, target, report), limits)
    if not asyncio.run(_serve(service, listening(host, grpc), listening(host, http), report)):
        raise NpumakeError(f"{folder}: none of its packages can be served\n  mend what the warnings above name")


def listening(host: str, port: ListeningPort) -> socket.socket | None:
    """Open a port. None if it cannot be had and the user did not ask for it."""
    try:
        family, *_, address = min(socket.getaddrinfo(host.strip("[]"), port.number, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise ConfigError(f'--host: "{host}" is not known\n  give an address of this machine') from error
    try:
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        message = f"cannot listen on {host}, port {port.number}: {str(error.strerror).partition(' (')[0]}"
        if port.required:
            raise ConfigError(f"{message}\n  check --host, or give {port.option} a free port, or 0 for any") from error
        warn(f"{message}\n  that protocol is not served; for it, give {port.option}")
        return None


async def _serve(
    service: Service, grpc_port: socket.socket | None, http_port: socket.socket | None, report: Callable[[str], None]
) -> bool:
    """Serve until a signal comes. With no package at the start, stop at once and return False."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in SIGNALS:
        loop.add_signal_handler(number, stop.set)
    over_grpc, over_http, addresses = grpc_server(service), http_server(service, SENDING_SECONDS), []
    await over_http.setup()
    if grpc_port:
        with grpc_port:  # gRPC takes no socket, and would not say why it cannot bind one.
            address = _address(grpc_port)
        over_grpc.add_insecure_port(address)
        addresses.append(f"gRPC on {address}")
    await over_grpc.start()
    if http_port:
        await web.SockSite(over_http, http_port, backlog=socket.SOMAXCONN).start()
        addresses.append(f"HTTP on {_address(http_port)}")

    had_models = True

    async def keep_current() -> None:
        nonlocal had_models
        entries = await service.repository.entries()
        if had_models := any(each.model for each in entries):
            report(f"serving {sum(bool(each.model) for each in entries)} of {len(entries)}: {', '.join(addresses)}")
            await service.repository.watch()
        stop.set()

    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(keep_current())
        await stop.wait()
        watching.cancel()
        for number in SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        tasks.create_task(over_grpc.stop(_DAY))
        for site in over_http.sites:
            await site.stop()
        if had_models:
            report("finishing the requests in hand; a second signal ends them")
        await service.drain()
        await asyncio.gather(over_grpc.stop(SENDING_SECONDS), over_http.cleanup())
    return had_models


def _address(port: socket.socket) -> str:
    host, number = port.getsockname()[:2]
    return f"[{host}]:{number}" if port.family == socket.AF_INET6 else f"{host}:{number}"
