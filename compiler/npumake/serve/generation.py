"""A request to Triton's generate routes: a prompt, and how to write after it."""

from dataclasses import dataclass
from typing import Any

import msgspec

from npumake.errors import warn
from npumake.serve.json_request import parsed
from npumake.serve.status import RequestError


@dataclass(frozen=True)
class GenerateRequest:
    text_input: str
    id: str = ""
    max_tokens: int = 64
    temperature: float = 0.0
    seed: int = 0
    chat: bool = False
    stream: bool | None = None
    """Clients send it, but the route decides."""


def parse_generate_request(body: bytearray) -> GenerateRequest:
    """As in Triton, a setting may stand beside `text_input`, or under `parameters`."""
    fields = parsed(body, dict[str, Any])
    if not isinstance(parameters := fields.pop("parameters", {}), dict):
        raise RequestError('"parameters" must be an object')
    fields = parameters | fields
    for name in sorted(fields.keys() - GenerateRequest.__dataclass_fields__.keys()):
        warn(f'the request parameter "{name[:80]}" has no effect here')
    try:
        request = msgspec.convert(fields, GenerateRequest)
    except msgspec.ValidationError as error:
        raise RequestError(f'{error}: expected {{"text_input": "...", "parameters": {{"max_tokens": 64}}}}') from error
    if request.max_tokens < 1 or request.seed < 0:
        raise RequestError("max_tokens must be at least 1, and the seed 0 or more")
    return request
