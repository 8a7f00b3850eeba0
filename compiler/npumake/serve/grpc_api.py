"""The service over gRPC, in the message classes that tritonclient ships."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as messages

from npumake.serve.requests import InferenceRequest, Parameters, RequestedOutput, RequestInput
from npumake.serve.service import METADATA, Service
from npumake.serve.status import RequestError, Status
from npumake.serve.tensors import datatype_of, raw_contents
from npumake.serve.triton import VERSION

_SERVICE = messages.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_FIELDS = (
    {name: f"{name.lower()}_contents" for name in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")}
    | dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents")
    | dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents")
)
"""Where each datatype's typed contents go."""

Message = Any
Context = grpc.aio.ServicerContext[Message, Message]


def grpc_server(service: Service) -> grpc.aio.Server:
    """Make the gRPC server. It answers that the methods of Triton's other extensions are not implemented."""
    calls = _GrpcCalls(service)
    unary = {
        "ServerLive": calls.live,
        "ServerReady": calls.ready,
        "ServerMetadata": calls.server_metadata,
        "ModelReady": calls.model_ready,
        "ModelMetadata": calls.model_metadata,
        "ModelConfig": calls.model_config,
        "ModelInfer": calls.infer,
        "RepositoryIndex": calls.index,
        "RepositoryModelLoad": calls.load,
        "RepositoryModelUnload": calls.unload,
    }
    handlers = {n: grpc.unary_unary_rpc_method_handler(_refusing(call), *_codec(n)) for n, call in unary.items()}
    handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(calls.stream, *_codec("ModelStreamInfer"))
    options = {
        "grpc.max_receive_message_length": service.limits.message_bytes,
        "grpc.so_reuseport": 0,  # Or a second server on the port would silently take some of the requests.
    }
    handler = grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)
    return grpc.aio.server(handlers=[handler], options=list(options.items()))


def _codec(name: str) -> tuple[Callable[[bytes], Message], Callable[[Message], bytes]]:
    method = _SERVICE.methods_by_name[name]
    request, response = (getattr(messages, each.name) for each in (method.input_type, method.output_type))
    return request.FromString, response.SerializeToString


def _refusing(call: Callable[[Message], Awaitable[Message]]) -> Callable[[Message, Context], Awaitable[Message]]:
    async def handle(request: Message, context: Context) -> Message:
        try:
            return await call(request)
        except RequestError as error:
            # Not abort, whose exception would keep this request's tensors until a garbage collection.
            context.set_code(error.status.grpc)
            context.set_details(str(error))
            return None

    return handle


class _GrpcCalls:
    def __init__(self, service: Service) -> None:
        self._service, self._model = service, service.repository.model

    async def live(self, _: Message) -> Message:
        return messages.ServerLiveResponse(live=True)

    async def ready(self, _: Message) -> Message:
        return messages.ServerReadyResponse(ready=await self._service.is_ready())

    async def server_metadata(self, _: Message) -> Message:
        return messages.ServerMetadataResponse(**METADATA)

    async def model_ready(self, request: Message) -> Message:
        return messages.ModelReadyResponse(ready=await self._service.is_model_ready(request.name, request.version))

    async def model_metadata(self, request: Message) -> Message:
        return messages.ModelMetadataResponse(**(await self._model(request.name, request.version)).metadata)

    async def model_config(self, request: Message) -> Message:
        return messages.ModelConfigResponse(config=(await self._model(request.name, request.version)).config)

    async def index(self, request: Message) -> Message:
        _require_no_repository(request)
        return messages.RepositoryIndexResponse(models=await self._service.index(request.ready))

    async def load(self, request: Message) -> Message:
        _require_no_repository(request)
        await self._service.load(request.model_name, bool(request.parameters))
        return messages.RepositoryModelLoadResponse()

    async def unload(self, request: Message) -> None:
        self._service.unload(request.model_name)

    async def infer(self, request: Message) -> Message:
        """Answer one request. Outputs are raw, as Triton's are: tritonclient reads no others."""
        with self._service.admitted():
            model = await self._model(request.model_name, request.model_version)
            answer = await self._service.infer(model, _request(request))
        response = messages.ModelInferResponse(model_name=request.model_name, model_version=VERSION, id=request.id)
        for output, array in answer:
            response.outputs.add(name=output.name, datatype=datatype_of(array.dtype), shape=array.shape)
            response.raw_output_contents.append(raw_contents(array))
        return response

    async def stream(self, requests: AsyncIterator[Message], _: Context) -> AsyncIterator[Message]:
        """Answers in order. An error is a message, and the stream goes on."""
        async for request in requests:
            try:
                self._service.require_running()
                response = messages.ModelStreamInferResponse(infer_response=await self.infer(request))
            except RequestError as error:
                response = messages.ModelStreamInferResponse(
                    error_message=str(error), infer_response={"id": request.id}
                )
            response.infer_response.parameters["triton_final_response"].bool_param = True
            yield response


def _require_no_repository(request: Message) -> None:
    if request.repository_name:
        raise RequestError(f'there is no repository "{request.repository_name}": name none', Status.NOT_FOUND)


def _request(message: Message) -> InferenceRequest:
    inputs = [RequestInput(each.name, each.datatype, list(each.shape), _parameters(each)) for each in message.inputs]
    if raw := message.raw_input_contents:
        if any(each.contents.ListFields() for each in message.inputs):
            raise RequestError("the request has both raw_input_contents and typed contents: expected one kind")
        if len(raw) != len(inputs):
            raise RequestError(f"the request has {len(raw)} raw_input_contents: expected {len(inputs)}, one an input")
    for number, each in enumerate(inputs):
        each.data = memoryview(raw[number]) if raw else _typed_contents(message.inputs[number])
    outputs = [RequestedOutput(each.name, _parameters(each)) for each in message.outputs]
    return InferenceRequest(inputs, outputs, _parameters(message), message.id)


def _typed_contents(tensor: Message) -> Sequence[Any] | None:
    given = {field.name: values for field, values in tensor.contents.ListFields()}
    wanted = _FIELDS.get(tensor.datatype, "raw_input_contents")
    if wrong := sorted(given.keys() - {wanted}):
        raise RequestError(f'the {tensor.datatype} input "{tensor.name}" has {wrong[0]}: expected {wanted}')
    return given.get(wanted)


def _parameters(message: Message) -> Parameters:
    return {name: value for name, each in message.parameters.items() for _, value in each.ListFields()}
