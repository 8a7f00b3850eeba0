"""Why a request is refused, as each transport says it."""

from enum import Enum
from http import HTTPStatus

from grpc import StatusCode

MAX_MESSAGE = 600
"""In characters. Messages quote the request, and gRPC drops a status that takes over 8 KiB once it is escaped."""


class Status(Enum):
    FAILED = StatusCode.INTERNAL, HTTPStatus.INTERNAL_SERVER_ERROR
    INVALID = StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST
    NOT_FOUND = StatusCode.NOT_FOUND, HTTPStatus.NOT_FOUND
    TOO_LARGE = StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    TOO_LATE = StatusCode.DEADLINE_EXCEEDED, HTTPStatus.GATEWAY_TIMEOUT
    TOO_SLOW = StatusCode.DEADLINE_EXCEEDED, HTTPStatus.REQUEST_TIMEOUT
    UNAVAILABLE = StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE
    UNSUPPORTED = StatusCode.UNIMPLEMENTED, HTTPStatus.NOT_IMPLEMENTED

    def __init__(self, grpc: StatusCode, http: HTTPStatus) -> None:
        self.grpc, self.http = grpc, http


class RequestError(Exception):
    """A refused request. The client is told why, and the server goes on."""

    def __init__(self, message: str, status: Status = Status.INVALID) -> None:
        text, half = one_line(message), MAX_MESSAGE // 2
        super().__init__(text if len(text) <= MAX_MESSAGE else f"{text[:half]}...{text[-half:]}")
        self.status = status


def one_line(message: str) -> str:
    """An error and its remedy, as text that any transport can carry."""
    return "; ".join(line.strip() for line in message.splitlines()).encode(errors="backslashreplace").decode()
