"""IREE's runtime on the CPU, for VMVX, MLIR that a person wrote, and artifacts of format 1."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import iree.runtime as iree
import numpy as np
from numpy.lib.array_utils import byte_bounds

from knok_lab.compiler.binary import IreeBinary
from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.types import Array, TensorType, bf16
from knok_lab.runtime.devices import element_code
from knok_lab.runtime.executable import Executable, Inputs, Receiver, Sender

_ALIGNMENT = 16
_MEMORY = int(iree.MemoryType.DEVICE_LOCAL) | int(iree.MemoryType.HOST_VISIBLE)
_USAGE = int(iree.BufferUsage.DEFAULT) | int(iree.BufferUsage.MAPPING)
_Array, _BufferView = np.ndarray, iree.HalBufferView
_address, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer
_STARTED_IN = os.getpid()


class HostExecutable(Executable):
    def __init__(self, binary: IreeBinary, driver: str) -> None:
        self._may_alias = True
        # IREE puts all results in one buffer. Keeping a loss must not keep a step's weights alive.
        total = sum(type.nbytes for type in binary.outputs)
        returned = binary.outputs[: len(binary.outputs) - binary.written]
        self._small = [k for k, type in enumerate(returned) if 4 * type.nbytes + 1024 < total]
        super().__init__(binary, driver)

    def _load(self) -> None:
        if os.getpid() != _STARTED_IN:  # the thread pool does not survive a fork
            self.driver = "local-sync"
        self._is_threaded = self.driver == "local-task"
        super()._load()

    def place(self, given: Any, type: TensorType) -> Any:
        return np.asarray(given)

    def _sender(self, type: TensorType) -> Sender:
        """It lends the array to IREE, and copies it only if it must."""
        lend = self.device.hal.allocator.import_host_allocation
        shape, element, has_no_buffer_format = type.shape, element_code(type), type.dtype is bf16

        def send(array: Any) -> tuple[Any, Array]:
            if has_no_buffer_format:
                array = array.view(np.uint16)
            try:
                if _address(_first_byte(array)) % _ALIGNMENT:
                    array = aligned_copy(array)
            except TypeError, ValueError:  # read-only, or not in row-major order
                array = aligned_copy(array)
            return _BufferView(lend(array, _MEMORY, _USAGE), shape, element).ref, array

        return send

    def _receiver(self, type: TensorType) -> Receiver:
        shape, dtype = type.shape, type.dtype.dtype
        return lambda view: _Array(shape, dtype, view.map())  # a microsecond less than asarray

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        if self._is_threaded and self._process != os.getpid():
            self._load()
        inputs = self._send(arguments)
        outputs = self._interruptibly(self._run, inputs) if self._is_long else self._run(inputs)
        results = self._receive(outputs)
        for place in self._small:
            results[place] = results[place].copy()
        return self._unaliased(results, inputs) if self._may_alias else results

    def _unaliased(self, results: list[Array], inputs: Inputs) -> list[Array]:
        """IREE returns an argument, or one value twice, without copying.

        Without a branch, whether it does is fixed, so one clean call ends the checking.
        """
        lent = [*inputs[1], *(array for _, array in self._weights)]
        taken = list(map(byte_bounds, lent))
        separate = []
        for array in results:
            low, high = byte_bounds(array)
            is_shared = any(low < end and start < high for start, end in taken)
            separate.append(np.array(array) if is_shared else array)
            taken.append((low, high))
        was_shared = any(a is not b for a, b in zip(results, separate, strict=True))
        self._may_alias = was_shared or self.binary.has_branches
        return separate
