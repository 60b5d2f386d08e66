"""Reductions. `axis` is one axis, a tuple of them, or `None` for all."""

import builtins
import math
from typing import Any

from knok_lab.ir.errors import ShapeError
from knok_lab.ir.types import Shape, as_dtype, boolean, i32, i64, u64
from knok_lab.language.operands import (
    Axes,
    Operand,
    axes_of,
    axis_of,
    cast,
    constant,
    floats,
    numbers,
    op_name,
    reshaped,
    tensor,
    widened,
)
from knok_lab.language.ops.elementwise import exp, isfinite, log, sqrt, stop_gradient, where
from knok_lab.language.ops.shapes import flatten
from knok_lab.language.public_ops import composite, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind


def _result_shape(x: Tensor, axes: Shape, keepdims: bool) -> Shape:
    sizes = enumerate(x.shape)
    return tuple(1 if i in axes else size for i, size in sizes if keepdims or i not in axes)


def reduced(primitive: str, x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    axes = tuple(sorted(axes_of(x, axis)))
    result = bind(primitive, x, axes=axes) if axes else x
    return reshaped(result, _result_shape(x, axes, keepdims))


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[index] for index in axes_of(x, axis))


def _nonempty(x: Tensor, axis: Axes) -> Tensor:
    if not _count(x, axis):
        raise ShapeError(f"{op_name()} of {x.type} has no answer", "The reduced axis is empty.")
    return x


def _summable(a: Operand, dtype: Any) -> Tensor:
    x = tensor(a)
    keeps_type = x.dtype.kind == "float" or x.dtype is u64
    return cast(x, as_dtype(dtype) if dtype else x.dtype if keeps_type else i64)


def _averageable(a: Operand, dtype: Any) -> Tensor:
    return floats(cast(tensor(a), as_dtype(dtype)) if dtype else a)[0]


@op
def sum(a: Operand, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The total. Integers and `bool` give `i64`, except that `u64` stays."""
    return reduced("sum", numbers(_summable(a, dtype))[0], axis, keepdims)


@op
def prod(a: Operand, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product. Integers and `bool` give `i64`, except that `u64` stays."""
    return reduced("prod", numbers(_summable(a, dtype))[0], axis, keepdims)


@op
def cumsum(a: Operand, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running totals along one axis, or along the flattened tensor."""
    (x,) = numbers(_summable(flatten(a) if axis is None else a, dtype))
    return bind("cumsum", x, axis=axis_of(x, axis or 0))


@op
def max(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element. NaN wins."""
    return reduced("max", _nonempty(tensor(a), axis), axis, keepdims)


@op
def min(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element. NaN wins."""
    return reduced("min", _nonempty(tensor(a), axis), axis, keepdims)


def _position(primitive: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    searched = _nonempty(x, axis) if axis is not None else flatten(_nonempty(x, None))
    searched = cast(searched, i32) if x.dtype is boolean else searched
    found = bind(primitive, searched, axis=axis_of(searched, axis or 0))
    return reshaped(found, _result_shape(x, axes_of(x, axis), keepdims))


@op
def argmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN, as `i64`."""
    return _position("argmax", tensor(a), axis, keepdims)


@op
def argmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN, as `i64`."""
    return _position("argmin", tensor(a), axis, keepdims)


def _truth(primitive: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if not _count(x, axis):
        return constant(primitive == "min", boolean, _result_shape(x, axes_of(x, axis), keepdims))
    return reduced(primitive, cast(x, boolean), axis, keepdims)


@op
def any(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _truth("max", tensor(a), axis, keepdims)


@op
def all(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _truth("min", tensor(a), axis, keepdims)


@composite
def ptp(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element minus the smallest."""
    (x,) = numbers(a)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


@composite
def mean(a: Operand, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The average, for floats."""
    x = _averageable(a, dtype)
    return cast(sum(widened(x), axis, keepdims=keepdims) / _count(x, axis), x.dtype)


@composite
def var(
    a: Operand, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance. The sum of squared deviations is divided by the count minus `ddof`."""
    x = _averageable(a, dtype)
    wide = widened(x)
    deviations = wide - mean(wide, axis, keepdims=True)
    freedom = builtins.max(_count(x, axis) - ddof, 0)
    return cast(sum(deviations * deviations, axis, keepdims=keepdims) / freedom, x.dtype)


@composite
def std(
    a: Operand, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    x = _averageable(a, dtype)
    return cast(sqrt(var(widened(x), axis, ddof=ddof, keepdims=keepdims)), x.dtype)


@composite
def logsumexp(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(a)))`, without overflow."""
    (x,) = floats(a)
    shape = _result_shape(x, axes_of(x, axis), keepdims)
    if not x.size:
        return constant(-math.inf, x.dtype, shape)
    wide = widened(x)
    peak = stop_gradient(max(wide, axis, keepdims=True))
    shift = where(isfinite(peak), peak, 0)
    return cast(reshaped(log(sum(exp(wide - shift), axis, keepdims=True)) + shift, shape), x.dtype)
