"""Has Linux report the files that a process and its children open, for code that Python's hooks cannot see.

Native libraries (safetensors, onnxruntime, OpenCV) and other programs open files without telling Python. A seccomp
filter pauses each such call until a listener in another process has seen it: see seccomp_unotify(2). It needs no
privileges, and changes no call's result.
"""

import ctypes
import fcntl
import os
import platform
import re
import struct
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class _Machine:
    """A CPU's system call numbers."""

    audit_architecture: int
    seccomp: int
    openat: int
    execve: int
    open: int | None = None


_MACHINE = {
    "x86_64": _Machine(0xC000003E, seccomp=317, openat=257, execve=59, open=2),
    "aarch64": _Machine(0xC00000B7, seccomp=277, openat=56, execve=221),
}.get(platform.machine())
_FIRST_KERNEL = (5, 5)
"""The first in which a listener can let a call go on."""

# From linux/seccomp.h, linux/filter.h, linux/prctl.h and linux/fcntl.h.
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _CONTINUE = 1, 4, 8, 1
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_SET_NO_NEW_PRIVS, _AT_FDCWD, _PATH_MAX = 38, -100, 4096
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def report_opens() -> int | None:
    """Installs the filter in this process for good, and gives the listener, which another process must then serve.

    Gives None where the kernel or a sandbox has no such listeners.
    """
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if _MACHINE is None or release < _FIRST_KERNEL:
        return None
    calls = [number for number in (_MACHINE.openat, _MACHINE.execve, _MACHINE.open) if number]
    instructions = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, _MACHINE.audit_architecture),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(calls) - place, 0, number) for place, number in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    program = _Program(len(instructions), b"".join(struct.pack("HBBI", *each) for each in instructions))
    libc = ctypes.CDLL(None)
    libc.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    arguments = map(ctypes.c_long, (_MACHINE.seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _SPEC_ALLOW))
    listener: int = libc.syscall(*arguments, ctypes.byref(program))
    return listener if listener >= 0 else None


@dataclass(frozen=True)
class PausedOpen:
    identifier: int
    thread: int
    path: str | None
    """Absolute. None if the caller's memory could not be read."""
    flags: int


def next_open(listener: int) -> PausedOpen | None:
    """The call that a readable listener has waiting, or None if its process has been interrupted since."""
    assert _MACHINE, "there is a listener"
    try:
        fcntl.ioctl(listener, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
    except OSError:
        return None
    identifier, process, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
    folder, address, flags = arguments[:3] if number == _MACHINE.openat else (_AT_FDCWD, *arguments[:2])
    path = _path_at(process, ctypes.c_int(folder).value, address)
    return PausedOpen(identifier, process, path, os.O_RDONLY if number == _MACHINE.execve else flags)


def resume(listener: int, paused: PausedOpen) -> None:
    with suppress(OSError):  # Its process has been interrupted.
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(paused.identifier, 0, 0, _CONTINUE))


def _path_at(process: int, folder: int, address: int) -> str | None:
    try:
        with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
            path = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
        start = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
        return path if os.path.isabs(path) else os.path.join(os.readlink(f"/proc/{process}/{start}"), path)
    except (OSError, OverflowError):
        return None
