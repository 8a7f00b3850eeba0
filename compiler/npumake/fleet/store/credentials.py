"""Keeps the credentials in a remote cache's address out of messages."""

import os
import re
from urllib.parse import unquote

_HIDDEN = "***"
_DELIMITERS = re.compile(r"[/:@?#&=;,\s]+")


def without_credentials(address: str) -> str:
    """The address with its user, password, query and fragment hidden."""
    for start, end in reversed(_secret_spans(address)):
        address = address[:start] + _HIDDEN + address[end:]
    return address


def safe_cause(error: BaseException, address: str) -> str:
    """Describes a library's error in one line that holds no part of the address's credentials.

    Libraries split, quote and unquote an address before they print it, so replacing the secrets would miss some. A
    message that shares any word with them is dropped whole.
    """
    line = next(iter(str(error).splitlines()), "")
    secrets = " ".join(address[start:end] for start, end in _secret_spans(address))
    secrets = f"{secrets} {unquote(secrets)}".lower()
    words = {*_DELIMITERS.split(secrets), *re.findall(r"[a-z0-9]+", secrets)} - {""}
    if line and not any(word in text.lower() for word in words for text in (line, unquote(line))):
        return line
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        return os.strerror(error.errno)
    status = getattr(error, "status", None)
    return type(error).__name__ + (f", status {status}" if isinstance(status, int) else "")


def _secret_spans(address: str) -> list[tuple[int, int]]:
    """Users leave "/", "@", "?" and "#" unquoted in passwords, so each span is the widest that could be meant."""
    is_url = "://" in address
    start = address.index("://") + len("://") if is_url else 0
    at, query = address.rfind("@"), re.compile(r"[?#]").search(address, start) if is_url else None
    has_user = at >= start and (is_url or ":" in address[:at])
    if query and has_user and query.start() < at:
        return [(start, len(address))]
    return [(start, at)] * has_user + ([(query.end(), len(address))] if query else [])
