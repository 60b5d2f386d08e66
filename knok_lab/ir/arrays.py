"""The rules by which users' data becomes an array of a declared element type."""

import sys
from typing import Any

import numpy as np

from knok_lab.ir.errors import DTypeError
from knok_lab.ir.types import Array, DType, Shape, bf16, describe_array

_CACHE_LINE = 64
_LARGEST_F16 = 65504.0


def kind_of(array: Array) -> str:
    """`bool`, `int`, `float`, or `other`."""
    kinds = {"b": "bool", "i": "int", "u": "int", "f": "float"}
    return kinds.get(array.dtype.kind) or ("float" if array.dtype.name == "bfloat16" else "other")


def as_array(data: Any) -> Array:
    """An array of real numbers, from an array, a list, a number or a DLPack tensor."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise DTypeError("a masked array would lose its mask", "Fill it first: data.filled(0).")
    try:
        is_numpy = isinstance(data, np.ndarray | np.generic)  # whose types are slow to print
        if not is_numpy and str(getattr(data, "dtype", "")) == "torch.bfloat16":
            # NumPy cannot take such a tensor, but it can take its bits.
            bits = np.asarray(data.view(sys.modules["torch"].int16))
            return bits.view(bf16.dtype)
        dlpack_only = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        array = np.from_dlpack(data) if dlpack_only else np.asarray(data)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        if hasattr(error, "hint"):
            raise
        raise DTypeError(f"this {type(data).__name__} is not an array", str(error)) from None
    if kind_of(array) == "other":
        what = describe_array(array) if isinstance(data, np.ndarray) else type(data).__name__
        raise DTypeError(f"expected real numbers, got {what}", "Pass an array, a list or a number.")
    return array


def as_number(data: Any, dtype: DType) -> Array | None:
    """A Python number that plainly fits `dtype`, without the cost of `convert`. Otherwise None."""
    if type(data) is float and dtype.kind == "float":
        fits = abs(data) <= _LARGEST_F16
    else:
        fits = (
            type(data) is int and dtype.kind == "int" and dtype.limits[0] <= data <= dtype.limits[1]
        )
    return np.array(data, dtype.dtype) if fits else None


def convert(data: Any, dtype: DType) -> Array:
    """`data` as `dtype`, if nothing but a float's last digits is lost."""
    array = as_array(data)
    if array.dtype == dtype.dtype:
        return array
    kind = kind_of(array)
    if array.size and kind not in ("bool", dtype.kind) and dtype.kind != "float":
        raise DTypeError(
            f"cannot convert {describe_array(array)} to {dtype} without loss",
            "Convert it yourself with astype, if that is what you mean.",
        )
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.dtype)
        if kind == "bool":
            return converted
        if dtype.kind == "int":
            lost = (array < dtype.limits[0]) | (array > dtype.limits[1])
        else:
            lost = np.isinf(converted)
            if lost.any():
                lost &= np.isfinite(array)
    if lost.any():
        raise DTypeError(f"{array[lost].flat[0]} does not fit in {dtype}", "Use a wider type.")
    return converted


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An array that starts on a cache line, where vector loads are fastest."""
    nbytes = int(np.prod(shape)) * dtype.itemsize
    block = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return block[start : start + nbytes].view(dtype).reshape(shape)


def in_row_major_order(array: Array) -> Array:
    return array if array.flags.c_contiguous else aligned_copy(array)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
