"""The protocol's operations, which both transports offer, and the queue that they share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from npumake.errors import warn
from npumake.serve.model import ServedModel
from npumake.serve.repository import Repository
from npumake.serve.requests import Answer, InferenceRequest
from npumake.serve.status import RequestError, Status, one_line
from npumake.serve.triton import VERSION
from npumake.version import __version__

METADATA = {
    "name": "npumake",
    "version": __version__,
    "extensions": ["binary_tensor_data", "classification", "generate", "model_configuration", "model_repository"],
}
_HEEDED = {"binary_data", "binary_data_output", "binary_data_size", "classification", "timeout"}
_REFUSED = {
    "sequence_id": "the server keeps no state between requests: pass the state as an input",
    "shared_memory_region": "the server has no shared memory: send the tensors in the messages",
}
CONVERTING_THREADS = 4

Result = TypeVar("Result")


@dataclass(frozen=True)
class Limits:
    workers: int
    queue: int
    """How many requests may wait, beside those that the workers have."""
    message_bytes: int


class Service:
    def __init__(self, repository: Repository, limits: Limits) -> None:
        self.repository, self.limits = repository, limits
        self._workers = ThreadPoolExecutor(limits.workers)
        self._converters = ThreadPoolExecutor(CONVERTING_THREADS)
        self._admitted, self._draining, self._idle = 0, False, asyncio.Event()
        self._idle.set()

    async def is_ready(self) -> bool:
        """Whether the server has a model, and every model is ready."""
        entries = await self.repository.entries()
        return not self._draining and bool(entries) and all(each.model for each in entries)

    async def is_model_ready(self, name: str, version: str) -> bool:
        try:
            await self.repository.model(name, version)
        except RequestError:
            return False
        return not self._draining

    async def index(self, only_ready: bool) -> list[dict[str, str]]:
        return [
            {
                "name": each.name,
                "version": VERSION,
                "state": "READY" if each.model else "UNAVAILABLE",
                "reason": one_line(each.problem),
            }
            for each in await self.repository.entries()
            if each.model or not only_ready
        ]

    async def load(self, name: str, has_parameters: bool) -> None:
        if has_parameters:
            raise RequestError("a model comes from its package alone: send no config or files", Status.UNSUPPORTED)
        await self.repository.model(name)

    def unload(self, name: str) -> None:
        raise RequestError(
            f'the folder decides what is served: to unload "{name}", remove its file', Status.UNSUPPORTED
        )

    def require_running(self) -> None:
        """Refuse a request that comes over an open connection while the server is stopping."""
        if self._draining:
            raise RequestError("the server is shutting down", Status.UNAVAILABLE)

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Holds a place in the queue. Whatever goes wrong there, the client gets a status and a message."""
        if self._admitted >= self.limits.workers + self.limits.queue:
            raise RequestError(
                f"the queue is full, at {self.limits.queue} requests\n  try again, or serve with a larger --max-queue",
                Status.UNAVAILABLE,
            )
        self._admitted += 1
        self._idle.clear()
        try:
            yield
        except RequestError:
            raise
        except Exception as error:  # Such as too little memory.
            warn(message := f"an inference failed in the server: {error!r}")
            raise RequestError(message, Status.FAILED) from error
        finally:
            self._admitted -= 1
            if not self._admitted:
                self._idle.set()

    async def infer(self, model: ServedModel, request: InferenceRequest) -> Answer:
        """Run a request. Its samples queue one at a time, so that it holds up no other client, and can be given up."""
        _check_parameters(request)
        samples, loop = await self.converted(model.samples, request), asyncio.get_running_loop()
        microseconds = int(request.parameters.get("timeout", 0))
        try:
            async with asyncio.timeout(microseconds / 1e6 or None):
                results = [await loop.run_in_executor(self._workers, model.run, each) for each in samples]
        except TimeoutError as error:
            raise RequestError(f"the request's timeout of {microseconds} us has passed", Status.TOO_LATE) from error
        return await self.converted(model.answer, request, results)

    async def written(self, pieces: Iterator[str]) -> AsyncIterator[str]:
        """Have the workers write a text. Its pieces queue one at a time, as a batch's samples do."""
        loop = asyncio.get_running_loop()
        while (piece := await loop.run_in_executor(self._workers, next, pieces, None)) is not None:
            yield piece

    async def converted(self, convert: Callable[..., Result], *arguments: Any) -> Result:
        """Runs work that grows with a message's size in a thread, so that health checks are answered meanwhile."""
        return await asyncio.get_running_loop().run_in_executor(self._converters, convert, *arguments)

    async def drain(self) -> None:
        self._draining = True
        while self._admitted:
            await self._idle.wait()


def _check_parameters(request: InferenceRequest) -> None:
    groups = [request.parameters, *(i.parameters for i in request.inputs), *(o.parameters for o in request.outputs)]
    for name in {name for group in groups for name in group} - _HEEDED:
        if name in _REFUSED:
            raise RequestError(f"{name}: {_REFUSED[name]}", Status.UNSUPPORTED)
        warn(f'the request parameter "{name[:80]}" has no effect here')
    if type(timeout := request.parameters.get("timeout", 0)) is not int or not 0 <= timeout < 2**64:
        raise RequestError(f"the timeout is {timeout!r}: expected a whole number of microseconds")
