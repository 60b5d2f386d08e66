"""Primitives that work on each element alone."""

import math
from typing import Any

import numpy as np

from knok_lab.ir.arrays import kind_of
from knok_lab.ir.errors import RangeError
from knok_lab.ir.types import Array, DType, TensorType, boolean, i32, i64, u64
from knok_lab.primitives.table import define

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
TRANSCENDENTALS = (
    *("exp", "exp2", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "tanh", "erf", "power"),
)
_ARITHMETIC = (
    *("negative", "abs", "sqrt", "floor", "ceil", "rint"),
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
)


def _same(first: TensorType, *others: TensorType, **_: Any) -> TensorType:
    assert all(other == first for other in others)
    return first


def _comparison_type(left: TensorType, right: TensorType) -> TensorType:
    return TensorType(boolean, _same(left, right).shape)


def _select_type(condition: TensorType, chosen: TensorType, other: TensorType) -> TensorType:
    assert condition == TensorType(boolean, chosen.shape)
    return _same(chosen, other)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def truncation_type(dtype: DType) -> DType:
    """The signed type through which a float becomes an integer of `dtype`."""
    return i32 if i32.holds(dtype) else i64


def _convert(x: Array, dtype: DType) -> Array:
    if dtype.kind == "int" and kind_of(x) == "float":
        # NumPy leaves NaN and out-of-range values to the processor; this is x86's answer.
        wide, signed = x.astype(np.float64), truncation_type(dtype)
        wide = np.where(wide >= 2.0**63, wide - 2.0**64, wide) if dtype is u64 else wide
        least = float(signed.limits[0])
        x = np.where(np.abs(wide) < -least, wide, least).astype(signed.dtype)
    return x.astype(dtype.dtype)


def range_error(subject: str, low: int, high: int, value: int | None = None) -> RangeError:
    """The error of a failed `require_range`. Compiled code knows the check but not the value."""
    if subject == "exponent":
        return RangeError(
            "an integer cannot be raised to a negative power", "Convert it with astype(f32) first."
        )
    culprit = f"{subject} {value}" if value is not None else f"one {subject}"
    allowed = f"It must be from {low} to {high}." if low <= high else "The axis is empty."
    return RangeError(f"{culprit} is out of range", allowed)


def _require_range(x: Array, subject: str, low: int, high: int) -> Array:
    outside = (x < low) | (x > high)
    if outside.any():
        raise range_error(subject, low, high, int(np.asarray(x)[outside].flat[0]))
    return x


for _name in _ARITHMETIC + TRANSCENDENTALS:
    define(_name, "elementwise", _same, _erf if _name == "erf" else getattr(np, _name))
for _name in COMPARISONS:
    define(_name, "elementwise", _comparison_type, getattr(np, _name))
define("select", "elementwise", _select_type, np.where, widens=False)
define(
    "convert", "elementwise", lambda x, dtype: TensorType(dtype, x.shape), _convert, widens=False
)
define("require_range", "elementwise", _same, _require_range)
define("stop_gradient", "elementwise", _same, lambda x: x, widens=False)
