"""Inverse and hyperbolic functions, written with the elementary ones.

`m` holds `where`, `sqrt`, `exp`, `expm1`, `log` and `log1p`. So one formula serves both the tensors
of an ONNX model and the single numbers in imported MLIR.
"""

import math
from collections.abc import Callable
from typing import Any

_HUGE = 2.0**30  # past this, 1 is nothing beside a square
_ARCTAN_TERMS = 12  # for f64, up to tan(pi / 16)


def atan(m: Any, x: Any) -> Any:
    is_steep = abs(x) > 1
    t = m.where(is_steep, -1 / m.where(is_steep, x, 1), x)
    for _ in range(2):  # each halves the angle
        t = t / (1 + m.sqrt(1 + t * t))
    series: Any = 0
    for k in reversed(range(_ARCTAN_TERMS)):
        series = 4 / (2 * k + 1) - t * t * series
    angle = t * series
    return m.where(is_steep, m.where(x > 0, angle + math.pi / 2, angle - math.pi / 2), angle)


def asin(m: Any, x: Any) -> Any:
    return 2 * atan(m, x / (1 + m.sqrt((1 - x) * (1 + x))))


def acos(m: Any, x: Any) -> Any:
    return 2 * atan(m, m.sqrt((1 - x) / (1 + x)))


def _half_exp(m: Any, x: Any) -> Any:
    """`exp(x) / 2`, which overflows no sooner than it must."""
    root = m.exp(x / 2)
    return root / 2 * root


def sinh(m: Any, x: Any) -> Any:
    near_zero = (m.expm1(x) - m.expm1(-x)) / 2
    return m.where(abs(x) < 1, near_zero, _half_exp(m, x) - _half_exp(m, -x))


def cosh(m: Any, x: Any) -> Any:
    return _half_exp(m, x) + _half_exp(m, -x)


def _odd(m: Any, of_size: Callable[[Any], Any], x: Any) -> Any:
    value = of_size(m.where(x < 0, -x, x))
    return m.where(x < 0, -value, value)


def _or_logarithm(m: Any, x: Any, value: Any) -> Any:
    is_huge = x > _HUGE
    return m.where(is_huge, m.log(m.where(is_huge, x, 1)) + math.log(2), value)


def asinh(m: Any, x: Any) -> Any:
    def of_size(a: Any) -> Any:
        return _or_logarithm(m, a, m.log1p(a + a * a / (1 + m.sqrt(1 + a * a))))

    return _odd(m, of_size, x)


def acosh(m: Any, x: Any) -> Any:
    return _or_logarithm(m, x, m.log1p(x - 1 + m.sqrt(x - 1) * m.sqrt(x + 1)))


def atanh(m: Any, x: Any) -> Any:
    return _odd(m, lambda a: m.log1p(2 * a / (1 - a)) / 2, x)


FORMULAS: dict[str, Callable[[Any, Any], Any]] = {
    formula.__name__: formula for formula in (atan, asin, acos, sinh, cosh, asinh, acosh, atanh)
}
