"""Brings the native code into this process, with the pool and the memory that all calls share."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from knok_lab.compiler import cache as disk
from knok_lab.hardware import processor
from knok_lab.ir.arrays import aligned_empty
from knok_lab.ir.errors import RunError
from knok_lab.ir.types import Array
from knok_lab.locks import new_lock
from knok_lab.machine_code import Library, Processor, keep_forever, system, to_code
from knok_lab.runtime.memory import spare_memory
from knok_lab.runtime.native import blocks, entry, pool, signals
from knok_lab.runtime.native.language import C_INT, CFunction
from knok_lab.runtime.native.records import Allocator, Blocks, NdArray, Pool, Process, Seat

_ENTRIES = entry.call_for_array, entry.call_for_tuple, entry.update
_ALLOCATION = blocks.take_result, blocks.resize_result, blocks.keep_result, blocks.free_all
_METH_FASTCALL = 0x80
# Places in NumPy's table of C functions, which `__multiarray_api.h` fixes.
_NEW_FROM_DESCR, _EQUIV_TYPES, _SET_HANDLER, _DEFAULT_HANDLER = 94, 182, 304, 306
_HANDLER_NAME_BYTES = 128  # with a version in the last
_HANDLER = b"mem_handler"  # the name of a capsule that holds one

_lock = new_lock()


def _python_function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_ADDRESS, _OBJECT, _TEXT = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
_open_capsule = _python_function("PyCapsule_GetPointer", _ADDRESS, _ADDRESS, _TEXT)
_new_capsule = _python_function("PyCapsule_New", _OBJECT, _ADDRESS, _TEXT, _ADDRESS)
_new_function = _python_function("PyCFunction_NewEx", _OBJECT, _ADDRESS, _OBJECT, _ADDRESS)


def _lasting(words: Sequence[int]) -> Array:
    """Memory that is never freed, and begins on a cache line."""
    array = keep_forever(aligned_empty((len(words),), np.dtype(np.int64)))
    array[:] = words
    return array


def _address(words: Sequence[int]) -> int:
    return int(_lasting(words).ctypes.data)


def _word(address: int, place: int = 0) -> int:
    return int(ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))[place])


def _symbol(function: Any) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def _object_code() -> bytes:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    if (code := disk.load(key := disk.key("native calls", sources, system()))) is None:
        from knok_lab.runtime.native.translator import translate

        text = translate(_ENTRIES + _ALLOCATION, processor.family())
        disk.store(key, code := to_code(text, Processor(processor.family()), optimizes=True).binary)
    return code


def _c_functions() -> dict[str, int]:
    declared = (x for module in (entry, pool, signals) for x in vars(module).values())
    names = {x.name for x in declared if isinstance(x, CFunction)} - {"sched_yield"}
    found = {name: ctypes.pythonapi[name] for name in names}
    if sys.platform == "win32":
        found["sched_yield"] = ctypes.windll.kernel32.SwitchToThread
    return {name: ctypes.cast(function, _ADDRESS).value or 0 for name, function in found.items()}


def _require_known_arrays() -> None:
    """The entry reads NumPy's arrays field by field."""
    array = np.empty((2, 3))
    fields = {name: _word(id(array), place) for place, name in enumerate(NdArray.fields())}
    found = fields["type"], fields["data"], fields["rank"] & C_INT, fields["dtype"]
    if found != (id(np.ndarray), array.ctypes.data, 2, id(array.dtype)):
        raise RunError(
            "this build of Python and NumPy lays arrays out in a way that knok-lab does not know",
            "Use a 64-bit Python that has the GIL.",
        )


class Runtime:
    def __init__(self, threads: int) -> None:
        _require_known_arrays()
        self.threads = threads
        exports = map(_symbol, _ENTRIES + _ALLOCATION)
        self._library = keep_forever(Library(_object_code(), exports, _c_functions()))
        self._definitions = {function: self._definition(function) for function in _ENTRIES}
        self._seats = _lasting(list(Seat.words()) * threads)
        self._empty_pool = Pool.words(seats=self._seats.ctypes.data, size=threads)
        self._pool = _lasting(self._empty_pool)
        numpy = _open_capsule(id(np._core._multiarray_umath._ARRAY_API), None)  # type: ignore[attr-defined]
        allocator = (
            _open_capsule(_word(_word(numpy, _DEFAULT_HANDLER)), _HANDLER) + _HANDLER_NAME_BYTES
        )
        self._blocks = _address(
            Blocks.words(allocator=allocator, kept=_address([0] * blocks.MOST_KEPT))
        )
        self.process = _address(
            Process.words(
                pool=self._pool.ctypes.data,
                blocks=self._blocks,
                none=id(None),
                not_implemented=id(NotImplemented),
                contents=id(keep_forever("contents")),
                array_type=id(np.ndarray),
                recycling_handler=id(self._recycling_handler()),
                new_array=_word(numpy, _NEW_FROM_DESCR),
                are_equivalent=_word(numpy, _EQUIV_TYPES),
                set_handler=_word(numpy, _SET_HANDLER),
            )
        )
        spare_memory.append(self.free_memory)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _code(self, function: Any) -> int:
        return self._library.address(_symbol(function))

    def _definition(self, function: Any) -> int:
        """Python's `PyMethodDef`."""
        name = keep_forever(ctypes.create_string_buffer(function.__name__.encode()))
        return _address([ctypes.addressof(name), self._code(function), _METH_FASTCALL, 0])

    def _recycling_handler(self) -> Any:
        """NumPy's `PyDataMem_Handler`. It needs no `calloc`, since results are never zeroed."""
        name = np.frombuffer(b"knok_lab".ljust(_HANDLER_NAME_BYTES - 1, b"\0") + b"\1", np.int64)
        malloc, realloc, free, _ = map(self._code, _ALLOCATION)
        functions = Allocator.words(context=self._blocks, malloc=malloc, realloc=realloc, free=free)
        return keep_forever(
            _new_capsule(_address([*name, *functions]), keep_forever(_HANDLER), None)
        )

    def _forget_threads(self) -> None:
        """A forked process has none of them, and starts its own when it needs them."""
        self._seats[:], self._pool[:] = 0, self._empty_pool

    def function(self, native: Any, holdings: tuple[Any, ...]) -> Callable[..., Any]:
        """One of `entry.py`'s functions as a builtin, which keeps its `holdings` alive."""
        function: Callable[..., Any] = _new_function(self._definitions[native], holdings, None)
        return function

    def free_memory(self) -> None:
        """Give up the arena, and the freed results that are kept for reuse."""
        ctypes.PYFUNCTYPE(None, _ADDRESS)(self._code(blocks.free_all))(self._blocks)


@cache
def _runtime() -> Runtime:
    return Runtime(processor.cores())


def runtime() -> Runtime:
    with _lock:
        return _runtime()
