"""Ops that make tensors. Floats are `f32` and integers `i64` unless `dtype` says otherwise."""

import math
from typing import Any

from knok_lab.ir.errors import ShapeError
from knok_lab.ir.types import Annotation, DType, as_dtype, f32, f64, i64
from knok_lab.language.operands import (
    Operand,
    cast,
    natural_dtype,
    shape_of,
    sizes_of,
    stretched,
    tensor,
    whole,
)
from knok_lab.language.ops.elementwise import floor, where
from knok_lab.language.ops.shapes import diagonal_offsets
from knok_lab.language.public_ops import creation_op, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind


def _chosen(dtype: Any, shape: Any = None, default: DType = f32) -> DType:
    if dtype is None:
        return shape.dtype if isinstance(shape, Annotation) else default
    return as_dtype(dtype)


@creation_op
def full(shape: Any, fill_value: Operand, dtype: Any = None) -> Tensor:
    """A tensor filled with one value. `shape` is sizes or a type."""
    natural = fill_value.dtype if isinstance(fill_value, Tensor) else natural_dtype([fill_value])
    chosen = _chosen(dtype, shape, f32 if isinstance(fill_value, float) else natural)
    return stretched(cast(tensor(fill_value, chosen), chosen), sizes_of(shape))


@creation_op
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of zeros. `shape` is sizes or a type."""
    return full(shape, False, _chosen(dtype, shape))


@creation_op
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of ones. `shape` is sizes or a type."""
    return full(shape, True, _chosen(dtype, shape))


@op
def full_like(a: Operand, fill_value: Operand, dtype: Any = None) -> Tensor:
    """`full` with the shape and type of `a`."""
    natural = a.dtype if isinstance(a, Tensor) else natural_dtype([a])
    return full(shape_of(a), fill_value, _chosen(dtype, default=natural))


@op
def zeros_like(a: Operand, dtype: Any = None) -> Tensor:
    """`zeros` with the shape and type of `a`."""
    return full_like(a, False, dtype)


@op
def ones_like(a: Operand, dtype: Any = None) -> Tensor:
    """`ones` with the shape and type of `a`."""
    return full_like(a, True, dtype)


def _steps(count: int, start: float, step: float, dtype: DType) -> Tensor:
    """`start + step * i`. It is computed in `dtype`, and then rounded only once by the caller."""
    values = cast(bind("iota", size=count), dtype)
    values = values if step == 1 else values * step
    return values if start == 0 else values + start


@creation_op
def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ShapeError("arange cannot take a step of 0")
    if all(hasattr(number, "__index__") for number in (start, stop, step)):
        start, stop, step = (whole(number, "a bound") for number in (start, stop, step))
        count = len(range(start, stop, step))
        return cast(_steps(count, start, step, i64), _chosen(dtype, default=i64))
    count = max(0, math.ceil((stop - start) / step))
    return cast(_steps(count, start, step, f64), _chosen(dtype))


@creation_op
def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`."""
    (count,) = sizes_of(num)
    values = _steps(count, start, (stop - start) / max(1, count - endpoint), f64)
    if endpoint and count > 1:
        values = where(bind("iota", size=count) == count - 1, stop, values)
    return cast(floor(values) if _chosen(dtype).kind == "int" else values, _chosen(dtype))


@creation_op
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """An `N` by `M` matrix with ones on diagonal `k`."""
    offsets = diagonal_offsets(*sizes_of((N, N if M is None else M)))
    return cast(offsets == whole(k, "k"), _chosen(dtype))


@creation_op
def identity(n: int, dtype: Any = None) -> Tensor:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype)
