"""What IREE's CUDA driver leaves to its caller, done with NVIDIA's own library."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_COMPUTE_CAPABILITY = 75, 76  # CUDA's attributes for the major and the minor number


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def arch() -> str:
    major, minor = numbers = ctypes.c_int(), ctypes.c_int()
    for number, attribute in zip(numbers, _COMPUTE_CAPABILITY, strict=True):
        library().cuDeviceGetAttribute(ctypes.byref(number), attribute, 0)
    return f"sm_{major.value}{minor.value}"


def current_context() -> ctypes.c_void_p:
    library().cuCtxGetCurrent(ctypes.byref(context := ctypes.c_void_p()))
    return context


@contextmanager
def using(context: ctypes.c_void_p) -> Iterator[None]:
    """Make a context this thread's for a while. IREE does so only where it opens the device."""
    library().cuCtxPushCurrent_v2(context)
    try:
        yield
    finally:
        library().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
