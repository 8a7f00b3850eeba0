"""Inner loops that numba compiles once for this CPU, and that later processes load as plain machine code.

Importing numba and opening its own cache takes most of a second, which every compile and every job would pay.
"""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from npumake.errors import NpumakeError
from npumake.files import digest_file, digest_json, locked, write_bytes

_CPU_SETTINGS = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")
_SYMBOL = "npumake_entry"
_DIGEST_BYTES = 32
_OWN_SOURCES = (Path(__file__), Path(__file__).with_name("addresses.py"))


class MachineCode:
    """A function that takes `arity` 64-bit integers, mostly addresses, and gives one. It runs without the GIL.

    `define` imports numba and gives the Python function. It is called only if no earlier process has compiled what
    the files in `sources` now hold. The function may allocate nothing.
    """

    def __init__(self, name: str, arity: int, sources: Iterable[Path], define: Callable[[], Any]) -> None:
        self._name, self._arity, self._sources, self._define = name, arity, sources, define
        self._call: Callable[..., int] | None = None
        self._lock = threading.Lock()

    def __call__(self, *arguments: int) -> int:
        """Raises ArithmeticError where the function raises, as on a division by zero."""
        result = (ctypes.c_int64 * 2)()  # numba's convention: the result, and a place for an exception.
        at = ctypes.addressof(result)
        if (self._call or self.load())(at, at + 8, *arguments):
            raise ArithmeticError(f"the compiled {self._name} failed")
        return int(result[0])

    def load(self) -> Callable[..., int]:
        from llvmlite import binding as llvm

        with self._lock:
            if self._call is None:
                llvm.initialize_native_target()
                llvm.initialize_native_asmprinter()
                library = llvm.JITLibraryBuilder().add_object_img(self._object_code()).add_current_process()
                self._linker = llvm.create_lljit_compiler()  # It owns the code's memory, as the next does.
                self._linked = library.export_symbol(_SYMBOL).link(self._linker, self._name)
                kind = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (2 + self._arity))
                self._call = kind(self._linked[_SYMBOL])
            return self._call

    def _object_code(self) -> bytes:
        versions = [*map(metadata.version, ("numba", "llvmlite"))]
        key = digest_json([*map(digest_file, sorted([*_OWN_SOURCES, *self._sources])), *versions, *_cpu()])
        files = [folder / f"{self._name}-{key[:24]}.o" for folder in _cache_folders()]
        if code := next(filter(None, map(_stored, files)), None):
            return code
        for file in files:
            with suppress(OSError), locked(file.with_suffix(".lock")):  # Jobs that start together compile it once.
                code = _stored(file) or self._compiled()
                with suppress(NpumakeError):
                    write_bytes(file, hashlib.sha256(code).digest() + code)
                return code
        return self._compiled()

    def _compiled(self) -> bytes:
        import numba
        from llvmlite import binding as llvm

        signature = numba.int64(*[numba.int64] * self._arity)
        options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
        (result,) = numba.njit(signature, **options)(self._define()).overloads.values()
        module = llvm.parse_assembly(result.library.get_llvm_str())
        module.get_function(result.fndesc.llvm_func_name).name = _SYMBOL
        name, features = _cpu()
        target = llvm.Target.from_default_triple()
        return bytes(target.create_target_machine(name, features, 3, "pic", "small").emit_object(module))


def _cpu() -> tuple[str, str]:
    """The CPU's name and features, as numba takes them."""
    from llvmlite import binding as llvm

    name, features = map(os.environ.get, _CPU_SETTINGS)
    return name or llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten() if features is None else features


def _cache_folders() -> list[Path]:
    """Beside the package's bytecode or, where that cannot be written, among the user's caches."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(chosen)] if chosen else [Path(__file__).parent, user_cache_path("npumake")]
    return [folder / "__pycache__" for folder in folders]


def _stored(file: Path) -> bytes | None:
    with suppress(OSError):
        data = file.read_bytes()
        if data[:_DIGEST_BYTES] == hashlib.sha256(data[_DIGEST_BYTES:]).digest():
            return data[_DIGEST_BYTES:]
    return None
