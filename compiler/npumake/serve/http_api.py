"""The service over HTTP, with the binary tensor data extension."""

import asyncio
import json
import logging
import math
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf.json_format import MessageToDict
from tritonclient.utils import triton_to_np_dtype

from npumake.serve.budget import ByteBudget
from npumake.serve.generation import parse_generate_request
from npumake.serve.json_request import JSON_LENGTH, MAX_ENVELOPE_BYTES, parse_request, parsed
from npumake.serve.model import ServedModel
from npumake.serve.requests import Answer, InferenceRequest, Parameters, RequestInput
from npumake.serve.service import METADATA, Service
from npumake.serve.status import RequestError, Status
from npumake.serve.tensors import datatype_of, json_contents, raw_contents
from npumake.serve.triton import VERSION

UPLOAD_SECONDS = 60
"""A request holds its place in the queue while its body comes."""
BYTES_PER_VALUE = 128
"""Room for a float64 in nested JSON lists, on an indented line of its own."""
SMALL_BYTES = 1 << 20
"""A body up to this size is read at once. Larger ones share a budget, and wait unread for their part of it."""


@dataclass
class _RepositoryRequest:
    ready: bool = False
    parameters: Parameters = field(default_factory=dict)


def http_server(service: Service, shutdown_seconds: float) -> web.AppRunner:
    calls = _HttpCalls(service)
    application = web.Application(middlewares=[_refusing])
    routes = [
        web.get("/v2", calls.server_metadata),
        web.get("/v2/", calls.server_metadata),  # As the protocol's OpenAPI file spells it.
        web.get("/v2/health/live", calls.live),
        web.get("/v2/health/ready", calls.ready),
        web.post("/v2/repository/index", calls.index),
        web.post("/v2/repository/models/{name:[^/]+}/load", calls.load),
        web.post("/v2/repository/models/{name:[^/]+}/unload", calls.unload),
    ]
    for model in ("/v2/models/{name:[^/]+}", "/v2/models/{name:[^/]+}/versions/{version}"):
        routes += [
            web.get(model, calls.model_metadata),
            web.get(f"{model}/ready", calls.model_ready),
            web.get(f"{model}/config", calls.model_config),
            web.post(f"{model}/infer", calls.infer),
            web.post(f"{model}/generate", calls.generate),
            web.post(f"{model}/generate_stream", calls.generate_stream),
        ]
    application.add_routes(routes)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    return web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=shutdown_seconds)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Whether to log this record: a client that speaks no proper HTTP has had its answer, and needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turn every error into a JSON object, as the protocol requires."""
    try:
        return await handler(request)
    except RequestError as error:
        for each in filter(None, (error, error.__cause__)):
            traceback.clear_frames(each.__traceback__)  # Else they may keep a large body until a garbage collection.
        return web.json_response({"error": str(error)}, status=error.status.http)
    except web.HTTPClientError as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        message = f"{request.method} {request.path}: {error.reason}" + "".join(f": use {m}" for m in allowed.values())
        return web.json_response({"error": message}, status=error.status, headers=allowed)


class _HttpCalls:
    def __init__(self, service: Service) -> None:
        self._service, self._budget = service, ByteBudget(2 * service.limits.message_bytes)

    async def live(self, _: web.Request) -> web.Response:
        return _health("live", True)

    async def ready(self, _: web.Request) -> web.Response:
        return _health("ready", await self._service.is_ready(), live=True)

    async def server_metadata(self, _: web.Request) -> web.Response:
        return web.json_response(METADATA)

    async def model_ready(self, request: web.Request) -> web.Response:
        name, version = _model_named(request)
        return _health("ready", await self._service.is_model_ready(name, version), name=name)

    async def model_metadata(self, request: web.Request) -> web.Response:
        return web.json_response((await self._service.repository.model(*_model_named(request))).metadata)

    async def model_config(self, request: web.Request) -> web.Response:
        config = (await self._service.repository.model(*_model_named(request))).config
        document = MessageToDict(config, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        for tensor in document["input"] + document["output"]:  # Protobuf spells them as strings, and Triton does not.
            tensor["dims"] = [int(size) for size in tensor["dims"]]
        return web.json_response(document)

    async def index(self, request: web.Request) -> web.Response:
        asked = await _repository_request(request)
        return web.json_response(await self._service.index(asked.ready))

    async def load(self, request: web.Request) -> web.Response:
        asked = await _repository_request(request)
        await self._service.load(request.match_info["name"], bool(asked.parameters))
        return web.Response()

    async def unload(self, request: web.Request) -> web.Response:
        self._service.unload(request.match_info["name"])
        return web.Response()

    async def infer(self, request: web.Request) -> web.Response:
        self._service.require_running()
        with self._service.admitted():
            model = await self._service.repository.model(*_model_named(request))
            async with self._body(request, model) as body:
                asked = await self._service.converted(_request, body, request.headers.get(JSON_LENGTH), model)
                answer = await self._service.infer(model, asked)
                content, json_length = await self._service.converted(
                    _encoded, request.match_info["name"], asked, answer
                )
        if json_length is None:
            return web.Response(body=content, content_type="application/json")
        headers = {JSON_LENGTH: str(json_length)}
        return web.Response(body=content, headers=headers, content_type="application/octet-stream")

    async def generate(self, request: web.Request) -> web.Response:
        async with self._writing(request) as (identity, pieces):
            return web.json_response(identity | {"text_output": "".join([piece async for piece in pieces])})

    async def generate_stream(self, request: web.Request) -> web.StreamResponse:
        """Send each piece of the text as a server-sent event. Once those have begun, an error is one too."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        try:
            async with self._writing(request) as (identity, pieces):
                with suppress(ConnectionError):  # The client has heard enough.
                    await response.prepare(request)
                    async for piece in pieces:
                        await response.write(_event(identity | {"text_output": piece}))
        except RequestError as error:
            if not response.prepared:
                raise
            await response.write(_event({"error": str(error)}))
        return response

    @asynccontextmanager
    async def _writing(self, request: web.Request) -> AsyncIterator[tuple[dict[str, str], AsyncIterator[str]]]:
        """Admit a request for text. Gives what each answer to it starts with, and the text's pieces."""
        self._service.require_running()
        with self._service.admitted():
            model = await self._service.repository.model(*_model_named(request))
            async with self._body(request, model) as body:
                asked = await self._service.converted(parse_generate_request, body)
                pieces = await self._service.converted(model.generate, asked)
            identity = {"model_name": request.match_info["name"], "model_version": VERSION}
            yield identity | ({"id": asked.id} if asked.id else {}), self._service.written(pieces)

    @asynccontextmanager
    async def _body(self, request: web.Request, model: ServedModel) -> AsyncIterator[bytearray]:
        """Reads no more than the model's inputs can need. The limits hold for what the body unpacks to."""
        most, needed = self._service.limits.message_bytes, SMALL_BYTES + BYTES_PER_VALUE * model.most_values
        limit, body = min(most, needed), bytearray()
        remedy = "send less, or serve with a larger --max-message-mib" if limit == most else "check the inputs' shapes"
        if (request.content_length or 0) > limit:
            raise _too_large(limit, remedy)
        if await _read(request, body, SMALL_BYTES):
            yield body
            return
        size = limit if "Content-Encoding" in request.headers else request.content_length or limit
        async with self._budget.reserved(size):
            if not await _read(request, body, size):
                raise _too_large(limit, remedy)
            yield body


async def _read(request: web.Request, body: bytearray, most: int) -> bool:
    """Adds to `body` until it ends or has over `most` bytes, and says whether it ended.

    Not aiohttp's `read`, whose copy would stay with an idle connection.
    """
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            while len(body) <= most:
                if not (chunk := await request.content.readany()):
                    return True
                body += chunk
    except TimeoutError as error:
        raise RequestError(f"the body took over {UPLOAD_SECONDS} s", Status.TOO_SLOW) from error
    except (web.RequestPayloadError, ConnectionError) as error:
        raise RequestError("the body is cut short, or is not encoded as its headers say") from error
    return False


def _event(entries: dict[str, str]) -> bytes:
    return f"data: {json.dumps(entries)}\n\n".encode()


def _too_large(limit: int, remedy: str) -> RequestError:
    return RequestError(f"the request is too large: the limit is {limit} bytes\n  {remedy}", Status.TOO_LARGE)


async def _repository_request(request: web.Request) -> _RepositoryRequest:
    if not await _read(request, body := bytearray(), MAX_ENVELOPE_BYTES):
        raise _too_large(MAX_ENVELOPE_BYTES, "send no config or files")
    return parsed(body or b"{}", _RepositoryRequest)


def _model_named(request: web.Request) -> tuple[str, str]:
    return request.match_info["name"], request.match_info.get("version", "")


def _health(question: str, good: bool, **others: object) -> web.Response:
    """Answer a health check both in the status, which Triton's clients read, and in the body, which KServe's do."""
    return web.json_response({**others, question: good}, status=HTTPStatus.OK if good else HTTPStatus.BAD_REQUEST)


def _request(body: bytearray, json_length: str | None, model: ServedModel) -> InferenceRequest:
    if json_length is None:
        end = len(body)
    elif not (json_length.isdecimal() and len(json_length) < 20 and (end := int(json_length)) <= len(body)):
        raise RequestError(f'{JSON_LENGTH} is "{json_length}": expected a number up to the body\'s {len(body)} bytes')
    elif end == 0:
        return _raw_request(memoryview(body), model)
    request, binary, used = parse_request(body, end), memoryview(body)[end:], 0
    flags = [request.parameters.get("binary_data_output"), *(o.parameters.get("binary_data") for o in request.outputs)]
    if any(not isinstance(flag, bool | None) for flag in flags):
        raise RequestError("binary_data and binary_data_output must be true or false")
    for each in request.inputs:
        if (size := each.parameters.get("binary_data_size")) is None:
            continue
        if type(size) is not int or size < 0 or each.data is not None:
            raise RequestError(f'the input "{each.name}" needs either "data" or a binary_data_size in bytes')
        each.data, used = binary[used : used + size], used + size
    if used != len(binary):
        raise RequestError(f"binary_data_size comes to {used} bytes, but {len(binary)} follow the JSON")
    return request


def _raw_request(body: memoryview, model: ServedModel) -> InferenceRequest:
    """With no JSON at all, the body is the only input, and every output is binary."""
    wanted, *others = model.metadata["inputs"]
    if others:
        raise RequestError(f"a request with no JSON gives one input, but the model takes {1 + len(others)}")
    sample = abs(math.prod(wanted["shape"])) * np.dtype(triton_to_np_dtype(wanted["datatype"])).itemsize
    shape = [max(len(body) // sample, 1) if size == -1 else size for size in wanted["shape"]]
    return InferenceRequest(
        [RequestInput(wanted["name"], wanted["datatype"], shape, data=body)], [], {"binary_data_output": True}
    )


def _encoded(name: str, request: InferenceRequest, answer: Answer) -> tuple[bytearray, int | None]:
    """The response's body and, where binary data follow its JSON, the length of that."""
    identity = {"id": request.id} if request.id else {}
    body, binary = _opened({"model_name": name, "model_version": VERSION, **identity}), list[bytes]()
    body += b', "outputs": ['
    for number, (output, array) in enumerate(answer):
        tensor = {"name": output.name, "datatype": datatype_of(array.dtype), "shape": array.shape}
        body += b", " * bool(number)
        if as_binary := output.parameters.get("binary_data", request.parameters.get("binary_data_output")):
            binary.append(raw_contents(array))
        if as_binary and array.size:  # Some releases of tritonclient read no bytes as float64, whatever the datatype.
            body += _opened(tensor | {"parameters": {"binary_data_size": len(binary[-1])}})
        else:
            body += _opened(tensor) + b', "data": '
            for part in json_contents(array):
                body += part
        body += b"}"
    body += b"]}"
    json_length = len(body) if binary else None
    for part in binary:
        body += part
    return body, json_length


def _opened(entries: dict[str, Any]) -> bytearray:
    """A JSON object without its closing brace."""
    return bytearray(json.dumps(entries)[:-1], "ascii")
