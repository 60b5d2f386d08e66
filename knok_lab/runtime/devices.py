"""IREE's devices. Each is made once and never freed, since results borrow its memory."""

import ctypes
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import iree.runtime as iree
from iree.runtime import _binding, flags

from knok_lab.hardware import cuda, gpus, processor
from knok_lab.ir.errors import RunError
from knok_lab.ir.types import TensorType
from knok_lab.locks import new_lock

# Buffers are reused, up to these limits: the largest buffer, the total, and the count.
_ALLOCATOR = "caching:*=128mib;256mib;256"
_LOWEST_PRIORITY = 19  # on Linux, each thread has its own

_binding.disable_leak_checker()


@dataclass(frozen=True, eq=False)
class Device:
    instance: Any
    hal: Any
    module: Any
    process: int
    is_gpu: bool
    cuda_context: ctypes.c_void_p | None = None

    def in_use(self) -> AbstractContextManager[None]:
        """All work on a GPU is done within this, which lets any thread of the process do it."""
        if self.is_gpu and self.process != os.getpid():  # it would wait for its parent's threads
            raise RunError(
                "a forked process cannot use the GPU that its parent has opened",
                'Start it with multiprocessing.get_context("spawn"), or use the target cpu.',
            )
        return cuda.using(self.cuda_context) if self.cuda_context else nullcontext()


_devices: dict[str, Device] = {}
_lock = new_lock()


def element_code(type: TensorType) -> int:
    dtype = type.dtype
    family = "BFLOAT" if dtype.name == "bf16" else dtype.kind.upper()
    return int(getattr(iree.HalElementType, f"{family}_{8 * dtype.itemsize}"))


def signless(code: int) -> int:
    """StableHLO's integers have signs. Ours, as `element_code` gives them, have none."""
    name = iree.HalElementType(code).name
    return int(getattr(iree.HalElementType, re.sub("^[SU]INT", "INT", name)))


def _open_at_low_priority(maker: Any, device_id: int) -> Any:
    """The device's threads inherit it. On lavapipe two of them poll forever, a core each."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(_LOWEST_PRIORITY,)) as thread:
        return thread.submit(maker.create_device, device_id).result()


def device_for(driver: str) -> Device:
    with _lock:
        if driver not in _devices:
            instance = iree.VmInstance()
            if driver == "local-task":
                flags.parse_flags(f"--task_topology_max_group_count={processor.cores()}")
            maker = iree.get_driver(driver)
            gpu = None if driver.startswith("local") else gpus.find(driver)
            if gpu and gpu.is_software and sys.platform == "linux":
                hal = _open_at_low_priority(maker, gpu.device_id)
            elif gpu:
                hal = maker.create_device(gpu.device_id)  # Vulkan's fails behind `_ALLOCATOR`
            else:
                hal = maker.create_default_device(allocators=[_ALLOCATOR])
            module = iree.create_hal_module(instance, hal)
            context = cuda.current_context() if driver == "cuda" else None
            _devices[driver] = Device(instance, hal, module, os.getpid(), bool(gpu), context)
            # One more reference, so that a result can still be read while Python shuts down.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(_devices[driver]))
        return _devices[driver]
