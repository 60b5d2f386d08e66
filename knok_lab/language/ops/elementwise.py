"""Elementwise ops. Operands broadcast as in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knok_lab.ir.arrays import as_array
from knok_lab.ir.errors import DTypeError
from knok_lab.ir.types import as_dtype, boolean, f64
from knok_lab.language.operands import (
    Operand,
    aligned,
    cast,
    constant,
    floats,
    numbers,
    op_name,
    tensor,
    tensors,
    whole,
    widened,
)
from knok_lab.language.public_ops import composite, creation_op, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.primitives.elementwise import range_error

_Reader = Callable[..., list[Tensor]]


def _bits(*operands: Operand) -> list[Tensor]:
    found = tensors(*operands)
    if found[0].dtype.kind == "float":
        raise DTypeError(
            f"{op_name()} needs bool or integers, but got {found[0].type}",
            "Comparisons need brackets: (x > 0) & (y > 0).",
        )
    return found


def _truths(*operands: Operand) -> list[Tensor]:
    return [cast(tensor(x), boolean) for x in operands]


def _publish(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return op(function)


def _unary(name: str, read: _Reader, doc: str, primitive: str = "") -> Callable[[Operand], Tensor]:
    def apply(x: Operand) -> Tensor:
        return bind(primitive or name, *read(x))

    return _publish(apply, name, doc)  # type: ignore[no-any-return]


def _binary(
    name: str, read: _Reader, doc: str, primitive: str = "", on_bool: str = ""
) -> Callable[[Operand, Operand], Tensor]:
    def apply(x1: Operand, x2: Operand) -> Tensor:
        left, right = aligned(*read(x1, x2))
        return bind((left.dtype is boolean and on_bool) or primitive or name, left, right)

    return _publish(apply, name, doc)  # type: ignore[no-any-return]


add = _binary("add", tensors, "`x1 + x2`. Integers wrap around.", on_bool="bitwise_or")
subtract = _binary("subtract", numbers, "`x1 - x2`.")
multiply = _binary("multiply", tensors, "`x1 * x2`.", on_bool="bitwise_and")
divide = _binary("divide", floats, "`x1 / x2`, for floats.")
floor_divide = _binary("floor_divide", numbers, "`x1 // x2`. An integer divided by 0 gives 0.")
remainder = _binary("remainder", numbers, "`x1 % x2`, with the sign of `x2`.")
maximum = _binary("maximum", tensors, "The larger of each pair. NaN wins.", on_bool="bitwise_or")
minimum = _binary("minimum", tensors, "The smaller of each pair. NaN wins.", on_bool="bitwise_and")
equal = _binary("equal", tensors, "`x1 == x2`.")
not_equal = _binary("not_equal", tensors, "`x1 != x2`.")
less = _binary("less", tensors, "`x1 < x2`.")
less_equal = _binary("less_equal", tensors, "`x1 <= x2`.")
greater = _binary("greater", tensors, "`x1 > x2`.")
greater_equal = _binary("greater_equal", tensors, "`x1 >= x2`.")
bitwise_and = _binary("bitwise_and", _bits, "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", _bits, "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", _bits, "`x1 ^ x2`.")
logical_and = _binary("logical_and", _truths, "Whether both are nonzero.", "bitwise_and")
logical_or = _binary("logical_or", _truths, "Whether either is nonzero.", "bitwise_or")
logical_xor = _binary("logical_xor", _truths, "Whether just one is nonzero.", "bitwise_xor")

negative = _unary("negative", numbers, "`-x`.")
invert = _unary("invert", _bits, "`~x`.")
logical_not = _unary("logical_not", _truths, "Whether `x` is zero.", "invert")
sqrt = _unary("sqrt", floats, "The square root.")
exp = _unary("exp", floats, "e to the power `x`.")
exp2 = _unary("exp2", floats, "2 to the power `x`.")
expm1 = _unary("expm1", floats, "`exp(x) - 1`, accurate near 0.")
log = _unary("log", floats, "The natural logarithm.")
log1p = _unary("log1p", floats, "`log(1 + x)`, accurate near 0.")
log2 = _unary("log2", floats, "The logarithm to base 2.")
log10 = _unary("log10", floats, "The logarithm to base 10.")
sin = _unary("sin", floats, "The sine, accurate for every finite `x`.")
cos = _unary("cos", floats, "The cosine, accurate for every finite `x`.")
tan = _unary("tan", floats, "The tangent, accurate for every finite `x`.")
tanh = _unary("tanh", floats, "The hyperbolic tangent.")
erf = _unary("erf", floats, "The error function.")
rint = _unary("rint", floats, "The nearest whole number. Halves go to the even one.")
stop_gradient = _unary("stop_gradient", tensors, "`x`, but gradients treat it as a constant.")


@op
def copy(a: Operand) -> Tensor:
    """`a` as it is now. A later write to either leaves the other alone."""
    return tensor(a)


@op
def positive(x: Operand) -> Tensor:
    """`+x`."""
    return numbers(x)[0]


@op
def power(x1: Operand, x2: Operand) -> Tensor:
    """`x1 ** x2`. An integer to a negative power is an error."""
    base, exponent = aligned(*numbers(x1, x2))
    fixed = exponent.number
    if fixed == 0.5:  # as NumPy does, which matters for -0 and -inf
        return sqrt(base)
    if base.dtype.kind == "int" and not base.dtype.is_unsigned:
        bounds: dict[str, Any] = {"subject": "exponent", "low": 0, "high": base.dtype.limits[1]}
        if fixed is None:
            exponent = bind("require_range", exponent, **bounds)
        elif fixed < 0:
            raise range_error(**bounds)
    return bind("power", base, exponent)


@op
def abs(x: Operand) -> Tensor:
    """The absolute value."""
    x = tensor(x)
    return x if x.dtype is boolean or x.dtype.is_unsigned else bind("abs", x)


@op
def floor(x: Operand) -> Tensor:
    """The greatest whole number not above `x`."""
    x = tensor(x)
    return bind("floor", x) if x.dtype.kind == "float" else x


@op
def ceil(x: Operand) -> Tensor:
    """The least whole number not below `x`."""
    x = tensor(x)
    return bind("ceil", x) if x.dtype.kind == "float" else x


@composite
def round(a: Operand, decimals: int = 0) -> Tensor:
    """`a` rounded to `decimals` places. Halves go to the even digit."""
    (x,) = numbers(a)
    scale = 10.0 ** math.fabs(whole(decimals, "decimals"))
    if x.dtype.kind == "int":
        return x if decimals >= 0 else cast(rint(cast(x, f64) / scale) * scale, x.dtype)
    if decimals == 0:
        return rint(x)
    wide = widened(x)
    return cast(rint(wide * scale) / scale if decimals > 0 else rint(wide / scale) * scale, x.dtype)


@op
def where(condition: Operand, x: Operand, y: Operand) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return bind("select", *aligned(*_truths(condition), *tensors(x, y)))


@composite
def sign(x: Operand) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""
    (x,) = numbers(x)
    one = constant(1, x.dtype)
    if x.dtype.is_unsigned:
        return minimum(x, one)
    return where(x > 0, one, where(x < 0, -1, stop_gradient(abs(x))))


@composite
def clip(
    a: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Tensor:
    """`a` limited to a range. Either bound may be `None`."""
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = a if low is None else maximum(a, low)
    return tensor(x) if high is None else minimum(x, high)


@op
def square(x: Operand) -> Tensor:
    """`x * x`."""
    (x,) = numbers(x)
    return multiply(x, x)


@op
def reciprocal(x: Operand) -> Tensor:
    """`1 / x`, for floats."""
    return divide(1, floats(x)[0])


@composite
def rsqrt(x: Operand) -> Tensor:
    """`1 / sqrt(x)`."""
    (x,) = floats(x)
    return cast(1 / sqrt(widened(x)), x.dtype)


@op
def isnan(x: Operand) -> Tensor:
    """Whether each element is NaN."""
    x = tensor(x)
    return not_equal(x, x)


@composite
def isinf(x: Operand) -> Tensor:
    """Whether each element is infinite."""
    x = tensor(x)
    return equal(abs(x), math.inf) if x.dtype.kind == "float" else constant(False, boolean, x.shape)


@composite
def isfinite(x: Operand) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    x = tensor(x)
    return abs(x) < math.inf if x.dtype.kind == "float" else constant(True, boolean, x.shape)


@op
def astype(x: Operand, dtype: Any, *, copy: bool = True) -> Tensor:
    """`x` in another element type. Floats become integers by dropping the fraction."""
    return cast(tensor(x), as_dtype(dtype))


@creation_op
def asarray(a: Operand, dtype: Any = None) -> Tensor:
    """A tensor that holds a list or a NumPy array. Python's floats become `f32`."""
    if dtype is None:
        return tensor(a)
    if isinstance(a, np.ndarray):
        return tensor(as_array(a).astype(as_dtype(dtype).dtype, copy=False), as_dtype(dtype))
    return cast(tensor(a, as_dtype(dtype)), as_dtype(dtype))
