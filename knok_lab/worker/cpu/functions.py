"""The elementary functions in f32 that need more than IREE's versions give: subnormal numbers."""

import math

from iree.compiler.dialects import arith

from knok_lab.ir.types import f32
from knok_lab.lowering.elements import Rules, element_rules
from knok_lab.lowering.scalars import Scalar, fma, polynomial, select

# Of exp(r), fitted at Chebyshev's points for |r| ≤ ln(2) / 2.
_COEFFICIENTS = (1.0, 1.0, 0.5, 0.166665767, 0.0416665542, 0.00836323288, 0.00139262508)
_LN2_HIGH = 355 / 512  # few enough bits that its multiples are exact
_ROUNDER = 1.5 * 2**23 + 2 * 127  # adding it leaves the nearest integer, biased, in the low bits
_LOWEST, _HIGHEST = -104.0, 89.0  # beyond these the result is 0 or infinite
_SMALLEST_NORMAL = 2.0**-126


def _exp(x: Scalar) -> Scalar:
    """2ⁿ exp(r), where n is the integer nearest to x / ln(2)."""
    is_zero = x < _LOWEST  # such a lane computes exp(0), since some CPUs underflow very slowly
    x = select(is_zero, 0, select(x > _HIGHEST, _HIGHEST, x))
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    result = polynomial(fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, x)), _COEFFICIENTS)
    # 2ⁿ itself may not be a normal float, but its two halves are.
    first = (rounded.bits >> 1) << 23
    second = (rounded.bits << 23) - first
    for half in (first, second):
        result = result * half.cast(arith.bitcast, f32)
    return select(is_zero, 0, result)


def cpu_rules() -> Rules:
    rules = element_rules("llvm-cpu")

    def exp(x: Scalar) -> Scalar:
        return _exp(x) if x.dtype is f32 else rules["exp"](x)

    def log(x: Scalar) -> Scalar:
        if x.dtype is not f32:
            return rules["log"](x)
        is_tiny = x < _SMALLEST_NORMAL
        result = rules["log"](select(is_tiny, x * 2.0**24, x))
        return select(is_tiny, result - 24 * math.log(2), result)

    return rules | {"exp": exp, "log": log}
