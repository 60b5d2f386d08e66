"""Moves tensors to a GPU and back, through host memory that the GPU can reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import iree.runtime as iree
import numpy as np

from knok_lab.ir.errors import RunError
from knok_lab.ir.types import Array, Shape, TensorType
from knok_lab.locks import new_lock
from knok_lab.runtime.devices import Device, element_code
from knok_lab.runtime.executable import reason_of
from knok_lab.runtime.memory import format_bytes

_ON_DEVICE = int(iree.MemoryType.DEVICE_LOCAL)
_ON_HOST = int(iree.MemoryType.HOST_LOCAL) | int(iree.MemoryType.DEVICE_VISIBLE)
_CACHED = int(iree.MemoryType.HOST_CACHED)  # or else the CPU's reads bypass its cache
_USAGE = int(iree.BufferUsage.DEFAULT)
_STAGING_BYTES = 2**24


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
        return np.asarray(download(self.device, [self])[0], dtype)


def _allocate(device: Device, memory: int, usage: int, size: int) -> Any:
    try:
        return device.hal.allocator.allocate_buffer(memory, usage, size)
    except (RuntimeError, ValueError) as error:
        message = f"the GPU's driver could not allocate {format_bytes(size)}"
        raise RunError(message, reason_of(error)) from None


class _Piece(NamedTuple):
    """Some bytes of an array, and where they are in its buffer and in the staging memory."""

    bytes: Array
    buffer: Any
    start: int
    staged_at: int


def _batches(arrays: Sequence[Array], buffers: Sequence[Any]) -> Iterator[list[_Piece]]:
    """Each batch fits in the staging memory."""
    batch: list[_Piece] = []
    used = 0
    for array, buffer in zip(arrays, buffers, strict=True):
        whole = array.reshape(-1).view(np.uint8)
        for start in range(0, len(whole), _STAGING_BYTES):
            part = whole[start : start + _STAGING_BYTES]
            if used + len(part) > _STAGING_BYTES:
                yield batch
                batch, used = [], 0
            batch.append(_Piece(part, buffer, start, used))
            used += _words(len(part))
    if batch:
        yield batch


class _Staging:
    """It is kept, since a driver takes a millisecond to allocate such memory."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, new_lock()
        usage = _USAGE | int(iree.BufferUsage.MAPPING)
        self.buffer = _allocate(device, _ON_HOST | _CACHED, usage, _STAGING_BYTES)
        self.bytes = self.buffer.map().asarray([_STAGING_BYTES], np.dtype(np.uint8))

    def part_for(self, piece: _Piece) -> Array:
        part: Array = self.bytes[piece.staged_at : piece.staged_at + len(piece.bytes)]
        return part

    def copy(self, batch: Sequence[_Piece], *, is_upload: bool) -> None:
        """All in one submission, since waiting for each takes as long as a small copy."""
        hal = self.device.hal
        commands = iree.HalCommandBuffer(hal)
        for part, buffer, start, staged_at in batch:
            if is_upload:
                commands.copy(self.buffer, buffer, staged_at, start, len(part))
            else:
                commands.copy(buffer, self.buffer, start, staged_at, len(part))
        commands.end()
        done = hal.create_semaphore(0)
        hal.queue_execute(commands, [], [(done, 1)])
        done.wait(1)  # waiting on a fence instead takes 8 ms


_staging_of = cache(_Staging)


def upload(device: Device, types: Sequence[TensorType], given: Sequence[Any]) -> list[Resident]:
    arrays = [np.ascontiguousarray(x, t.dtype.dtype) for x, t in zip(given, types, strict=True)]
    with device.in_use(), (staging := _staging_of(device)).lock:
        buffers = [_allocate(device, _ON_DEVICE, _USAGE, _words(type.nbytes)) for type in types]
        for batch in _batches(arrays, buffers):
            for piece in batch:
                staging.part_for(piece)[:] = piece.bytes
            staging.copy(batch, is_upload=True)
    return [
        Resident(device, iree.HalBufferView(buffer, type.shape, element_code(type)), type)
        for buffer, type in zip(buffers, types, strict=True)
    ]


def download(device: Device, tensors: Sequence[Resident]) -> list[Array]:
    arrays = [np.empty(tensor.shape, tensor.dtype) for tensor in tensors]
    with device.in_use(), (staging := _staging_of(device)).lock:
        for batch in _batches(arrays, [tensor.view.get_buffer() for tensor in tensors]):
            staging.copy(batch, is_upload=False)
            for piece in batch:
                piece.bytes[:] = staging.part_for(piece)
    return arrays
