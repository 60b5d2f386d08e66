"""Running on a GPU: arguments are uploaded, and results stay there until they are read."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import iree.runtime as iree
import numpy as np

from knok_lab.ir.errors import RunError
from knok_lab.ir.types import Array, Shape, TensorType
from knok_lab.runtime.devices import Device, element_code
from knok_lab.runtime.executable import Executable, Inputs, Receiver, Sender, reason_of
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import Samples, measure

_ON_DEVICE = int(iree.MemoryType.DEVICE_LOCAL)
_FOR_WRITING = int(iree.MemoryType.HOST_LOCAL) | int(iree.MemoryType.DEVICE_VISIBLE)
_FOR_READING = _FOR_WRITING | int(iree.MemoryType.HOST_CACHED)  # or else reads bypass the cache
_USAGE = int(iree.BufferUsage.DEFAULT)
_MAPPABLE = _USAGE | int(iree.BufferUsage.MAPPING)


def _words(nbytes: int) -> int:
    """Kernels read and write small elements a whole word at a time."""
    return -(-nbytes // 4) * 4


@dataclass(frozen=True, eq=False)
class Resident:
    """A tensor in a GPU's memory. Nothing ever changes it."""

    device: Device
    view: Any
    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self.device.in_use():
            source = self.view.get_buffer()
            staging = _allocate(self.device, _FOR_READING, _MAPPABLE, source.byte_length())
            _copy(self.device, source, staging)
            return np.array(staging.map().asarray(self.shape, self.dtype), dtype)


def _allocate(device: Device, memory: int, usage: int, size: int) -> Any:
    try:
        return device.hal.allocator.allocate_buffer(memory, usage, size)
    except (RuntimeError, ValueError) as error:
        message = f"the GPU's driver could not allocate {format_bytes(size)}"
        raise RunError(message, reason_of(error)) from None


def _copy(device: Device, source: Any, target: Any) -> None:
    done = device.hal.create_semaphore(0)
    device.hal.queue_copy(source, target, [], [(done, 1)])
    done.wait(1)  # waiting on a fence instead takes 8 ms


def _upload(device: Device, type: TensorType, given: Any) -> Resident:
    if isinstance(given, Resident) and given.device is device:
        return given
    size = _words(type.nbytes)
    with device.in_use():
        buffer = _allocate(device, _ON_DEVICE, _USAGE, size)
        staging = _allocate(device, _FOR_WRITING, _MAPPABLE, size)
        staging.map().asarray(type.shape, type.dtype.dtype)[...] = given
        _copy(device, staging, buffer)
    return Resident(device, iree.HalBufferView(buffer, type.shape, element_code(type)), type)


class GpuExecutable(Executable):
    def place(self, given: Any, type: TensorType) -> Resident:
        return _upload(self.device, type, given)

    def _sender(self, type: TensorType) -> Sender:
        device = self.device

        def send(given: Any) -> tuple[Any, Resident]:
            resident = _upload(device, type, given)
            return resident.view.ref, resident

        return send

    def _receiver(self, type: TensorType) -> Receiver:
        device = self.device
        return lambda view: Resident(device, view, type)

    def _run(self, inputs: Inputs) -> Any:
        with self.device.in_use():
            return super()._run(inputs)

    def launch(self, arguments: Sequence[Any]) -> list[Any]:
        """A call whose results all stay on the device."""
        inputs = self._send(arguments)
        outputs = self._interruptibly(self._run, inputs) if self._is_long else self._run(inputs)
        return self._receive(outputs)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        """The new values of written arguments stay on the device."""
        results = self.launch(arguments)
        returned = len(results) - self.binary.written
        return [*map(np.asarray, results[:returned]), *results[returned:]]

    def time(
        self, arguments: Sequence[Any], budget: float, first: float | None = None
    ) -> dict[str, Samples]:
        calls: list[dict[str, float]] = []
        whole = measure(lambda: calls.append(self.phases(arguments)), budget)
        timed = calls[-len(whole.seconds) :]
        return {"run": whole} | {k: Samples(tuple(call[k] for call in timed)) for k in timed[0]}

    def phases(self, arguments: Sequence[Any]) -> dict[str, float]:
        """The seconds that each part of one call takes. Each waits for the device."""
        start = time.perf_counter()
        inputs = self._send(arguments)
        sent = time.perf_counter()
        outputs = self._run(inputs)
        ran = time.perf_counter()
        results = self._receive(outputs)
        for result in results[: len(results) - self.binary.written]:
            np.asarray(result)
        return {
            "upload": sent - start,
            "kernels": ran - sent,
            "download": time.perf_counter() - ran,
        }
