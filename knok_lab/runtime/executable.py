"""A loaded module, and the path that every call takes. Microseconds matter here."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import iree.runtime as iree
import numpy as np
from numpy.lib.array_utils import byte_bounds

from knok_lab.compiler.costs import estimated_seconds, repays_threads
from knok_lab.compiler.program import ENTRY, Program
from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.errors import KnokError, RunError
from knok_lab.ir.types import Array, TensorType, bf16, i32
from knok_lab.primitives.elementwise import range_error
from knok_lab.runtime.devices import device_for

_INTERRUPTIBLE_SECONDS = 0.05
_ALIGNMENT = 16

_MEMORY = int(iree.MemoryType.DEVICE_LOCAL) | int(iree.MemoryType.HOST_VISIBLE)
_USAGE = int(iree.BufferUsage.DEFAULT) | int(iree.BufferUsage.MAPPING)
_ELEMENTS = {
    "bool": iree.HalElementType.BOOL_8,
    "i32": iree.HalElementType.INT_32,
    "i64": iree.HalElementType.INT_64,
    "f16": iree.HalElementType.FLOAT_16,
    "bf16": iree.HalElementType.BFLOAT_16,
    "f32": iree.HalElementType.FLOAT_32,
    "f64": iree.HalElementType.FLOAT_64,
}
_BufferView, _List = iree.HalBufferView, iree.VmVariantList
_address, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer
_STARTED_IN = os.getpid()


class Executable:
    def __init__(self, program: Program) -> None:
        function = program.function
        self._program, self._bytecode = program, program.module.bytecode
        self._seconds = estimated_seconds(function)
        self._wants_threads = repays_threads(function)
        explicit = len(function.parameters) - len(program.weights)
        self._inputs = [value.type for value in function.parameters[:explicit]]
        self._outputs = [value.type for value in function.results]
        self._reports = any(node.op == "require_range" for node in program.nodes)
        self._may_alias = True
        # IREE puts all results in one buffer. Keeping a loss must not keep a step's weights alive.
        total = sum(type.nbytes for type in self._outputs)
        returned = self._outputs[: len(self._outputs) - len(function.writes)]
        self._small = [k for k, type in enumerate(returned) if 4 * type.nbytes + 1024 < total]
        self._load()

    def _load(self) -> None:
        self._process = os.getpid()
        # The thread pool does not survive a fork.
        threaded = self._wants_threads and self._process == _STARTED_IN
        self.driver = "local-task" if threaded else "local-sync"
        device = device_for(self.driver)
        self._lock = threading.Lock()
        self._import = device.hal.allocator.import_host_allocation
        try:
            module = iree.VmModule.copy_buffer(device.instance, self._bytecode)
            self._context = iree.VmContext(device.instance, [device.module, module])
        except (RuntimeError, ValueError) as error:
            raise self._failure("load", error) from None
        self._function = module.lookup_function(ENTRY)
        hidden = self._program.function.parameters[len(self._inputs) :]
        self._weights = [
            self._borrower(value.type)(array)
            for value, array in zip(hidden, self._program.weights, strict=True)
            if array.size
        ]
        self._borrowers = [self._borrower(type) if type.size else None for type in self._inputs]
        self._readers = [(type.shape, type.dtype.dtype, type.size) for type in self._outputs]

    def _borrower(self, type: TensorType) -> Callable[[Array], Any]:
        """A function that lends an array to IREE, copying it only if it must."""
        lend, shape, element = self._import, type.shape, int(_ELEMENTS[type.dtype.name])
        has_no_buffer_format = type.dtype is bf16

        def borrow(array: Any) -> Any:
            if has_no_buffer_format:
                array = array.view(np.uint16)
            try:
                if _address(_first_byte(array)) % _ALIGNMENT:
                    array = aligned_copy(array)
            except (TypeError, ValueError):  # read-only, or not in row-major order
                array = aligned_copy(array)
            return _BufferView(lend(array, _MEMORY, _USAGE), shape, element).ref

        return borrow

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """`arrays` already have the parameters' types."""
        if self._wants_threads and self._process != os.getpid():
            self._load()
        inputs, outputs = _List(len(arrays) + len(self._weights)), _List(len(self._readers) + 1)
        for borrow, array in zip(self._borrowers, arrays):  # noqa: B905 (strict is slower)
            if borrow:
                inputs.push_ref(borrow(array))
        for weight in self._weights:
            inputs.push_ref(weight)
        if self._seconds > _INTERRUPTIBLE_SECONDS:
            _on_a_thread(self._invoke, inputs, outputs, arrays)
        else:
            self._invoke(inputs, outputs)
        results = []
        place = 0
        for shape, dtype, size in self._readers:
            if size:
                results.append(
                    outputs.get_as_object(place, _BufferView).map().asarray(shape, dtype)
                )
                place += 1
            else:
                results.append(np.empty(shape, dtype))
        if self._reports:
            self._raise_fault(outputs.get_as_object(place, _BufferView))
        for place in self._small:
            results[place] = results[place].copy()
        return self._unaliased(results, inputs) if self._may_alias else results

    def _invoke(self, inputs: Any, outputs: Any, _keep_alive: object = None) -> None:
        try:
            with self._lock:
                self._context.invoke(self._function, inputs, outputs)
        except (RuntimeError, ValueError, IndexError) as error:
            raise self._failure("run", error) from None

    def _failure(self, verb: str, error: Exception) -> KnokError:
        reason = "; ".join(str(error).partition("\n")[0].split("; ")[1:3]) or str(error)
        return RunError(f"IREE could not {verb} {self._program.function.name}", reason)

    def _raise_fault(self, status: Any) -> None:
        number = int(status.map().asarray((), i32.dtype))
        if number != i32.limits[1]:
            node = self._program.nodes[number - 1]
            raise range_error(**node.attributes).at(node.origin.path)

    def _unaliased(self, results: list[Array], inputs: Any) -> list[Array]:
        """IREE returns an argument, or one value twice, without copying.

        Without a branch, whether it does is fixed, so one clean call ends the checking.
        """
        views = (inputs.get_as_object(place, _BufferView) for place in range(len(inputs)))
        taken = [
            byte_bounds(view.map().asarray((view.byte_length,), np.dtype("u1"))) for view in views
        ]
        separate = []
        for array in results:
            low, high = byte_bounds(array)
            is_shared = any(low < end and start < high for start, end in taken)
            separate.append(np.array(array) if is_shared else array)
            taken.append((low, high))
        was_shared = any(a is not b for a, b in zip(results, separate, strict=True))
        self._may_alias = was_shared or any(node.op == "cond" for node in self._program.nodes)
        return separate


def _on_a_thread(function: Callable[..., object], *arguments: Any) -> None:
    """Native code ignores Ctrl-C, but waiting for it does not. If interrupted, it runs on."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    outcome.result()
