"""Linear algebra. Products keep their operands' type; 16-bit floats accumulate in `f32`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.types import as_dtype, boolean, i32
from knok_lab.language.operands import (
    Operand,
    axes_of,
    axis_of,
    cast,
    common_shape,
    label,
    reshaped,
    sizes_of,
    stretched,
    tensor,
    tensors,
    whole,
)
from knok_lab.language.ops.reductions import reduced, sum
from knok_lab.language.ops.shapes import expand_dims, flatten, moveaxis
from knok_lab.language.public_ops import composite, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind


def product(left: Tensor, right: Tensor) -> Tensor:
    """The matmul primitive, for `bool` too."""
    if left.dtype is boolean:
        return cast(product(cast(left, i32), cast(right, i32)), boolean)
    return bind("matmul", left, right)


def _as_type(operand: Operand, wanted: Any) -> Tensor:
    dtype = as_dtype(wanted)
    x = operand if isinstance(operand, Tensor) else tensor(np.asarray(operand))
    if not np.can_cast(x.dtype.working.dtype, dtype.working.dtype, "same_kind"):
        raise DTypeError(f"cannot multiply {x.type} as {dtype}", "Convert it with astype first.")
    return cast(x, dtype)


@op
def matmul(x1: Operand, x2: Operand, *, dtype: Any = None) -> Tensor:
    """`x1 @ x2`, for vectors, matrices and batches that broadcast.

    With `dtype`, both are converted to it first, so `i8` by `i8` can give an exact `i32`.
    """
    left, right = tensors(x1, x2) if dtype is None else (_as_type(x, dtype) for x in (x1, x2))
    title = f"cannot multiply {left.type} by {right.type}"
    if not (left.ndim and right.ndim):
        raise ShapeError(title, "@ needs vectors or matrices. Use * to scale.")
    terms, rows = left.shape[-1], right.shape[-2:][0]
    if terms != rows:
        raise ShapeError(
            title,
            f"{label(x1, 'The left side')} has {terms} {'columns' if left.ndim > 1 else 'elements'}"
            f", but {label(x2, 'the right side')} has {rows} "
            f"{'rows' if right.ndim > 1 else 'elements'}.",
        )
    batch = common_shape(left, right, ignoring=2)
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.ndim > 1 else ())
    right = right if right.ndim > 1 else expand_dims(right, 1)
    if right.ndim == 2:  # one tall product is faster than a batch of them
        return reshaped(product(reshaped(left, (math.prod(left.shape[:-1]), terms)), right), shape)
    left = left if left.ndim > 1 else expand_dims(left, 0)
    return reshaped(product(*(stretched(x, batch + x.shape[-2:]) for x in (left, right))), shape)


@op
def tensordot(a: Operand, b: Operand, axes: int | Sequence[Any] = 2) -> Tensor:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or given pairs."""
    left, right = tensors(a, b)
    if isinstance(axes, int):
        (count,) = sizes_of(axes)
        axes = range(-count, 0), range(count)
    ours, theirs = axes_of(left, axes[0]), axes_of(right, axes[1])
    summed, paired = [left.shape[i] for i in ours], [right.shape[i] for i in theirs]
    if summed != paired:
        raise ShapeError(
            f"cannot multiply {left.type} by {right.type}",
            f"The summed axes have sizes {summed} in {label(a, 'the first')}, "
            f"but {paired} in {label(b, 'the second')}.",
        )
    left = moveaxis(left, ours, range(-len(ours), 0))
    right = moveaxis(right, theirs, range(len(theirs)))
    rows, columns = left.shape[: left.ndim - len(ours)], right.shape[len(theirs) :]
    left = reshaped(left, (math.prod(rows), math.prod(summed)))
    right = reshaped(right, (math.prod(summed), math.prod(columns)))
    return reshaped(product(left, right), rows + columns)


@op
def dot(a: Operand, b: Operand) -> Tensor:
    """The sum of products over the last axis of `a` and the second to last of `b`."""
    left, right = tensors(a, b)
    if not (left.ndim and right.ndim):
        return left * right
    return tensordot(left, right, (-1, max(0, right.ndim - 2)))


@op
def inner(a: Operand, b: Operand) -> Tensor:
    """The sum of products over the last axes."""
    left, right = tensors(a, b)
    return tensordot(left, right, (-1, -1)) if left.ndim and right.ndim else left * right


@op
def outer(a: Operand, b: Operand) -> Tensor:
    """Every element of `a` times every element of `b`, as a matrix."""
    left, right = tensors(a, b)
    return reshaped(left, (left.size, 1)) * flatten(right)


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A sum that keeps the type of `x`."""
    return reduced("max" if x.dtype is boolean else "sum", x, axes)


@composite
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Tensor:
    """Dot products along one axis. The other axes broadcast."""
    left, right = (moveaxis(x, axis, -1) for x in tensors(x1, x2))
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(
            f"cannot take dot products of {left.type} and {right.type}",
            f"The vectors have {left.shape[-1]} and {right.shape[-1]} elements.",
        )
    working = left.dtype.working
    return cast(total(cast(left, working) * cast(right, working), [-1]), left.dtype)


@op
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `[i, i + offset]` of two axes, as a new last axis."""
    x, offset = tensor(a), whole(offset, "the offset")
    x = moveaxis(x, (axis_of(x, axis1), axis_of(x, axis2)), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = max(0, -offset), max(0, offset)
    length = max(0, min(rows - row, columns - column))
    return bind(
        "slice",
        reshaped(x, (*batch, rows * columns)),
        starts=(0,) * len(batch) + (row * columns + column if length else 0,),
        shape=(*batch, length),
        steps=(1,) * len(batch) + (columns + 1 if length > 1 else 1,),
    )


@composite
def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`."""
    return sum(diagonal(a, offset, axis1, axis2), -1)
