"""`exp` on a vector of f32, in two thirds of the instructions that IREE takes."""

import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, vector

# (exp(r) - 1 - r) / r², fitted at Chebyshev's points for |r| ≤ ln(2) / 2, highest power first.
_COEFFICIENTS = (0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5)
_LN2_HIGH = 355 / 512  # few enough bits that its multiples are exact
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer's exponent in the low bits
_LOWEST, _HIGHEST = -88.0, 89.0  # beyond these the result is 0 or infinite anyway


def exponential(x: Any) -> Any:
    """2ⁿ exp(r), where n is the integer nearest to x / ln(2). A subnormal result counts as 0."""
    integers = ir.VectorType.get(x.type.shape, ir.IntegerType.get_signless(32))

    def like(value: float, type: Any = x.type) -> Any:
        return vector.broadcast(type, arith.constant(type.element_type, value))

    def beyond(order: str, limit: Any, value: Any) -> Any:
        """The limit if the value is past it. NaN never is."""
        return arith.select(arith.cmpf(arith.CmpFPredicate[order], limit, value), limit, value)

    x = beyond("OLT", like(_HIGHEST), beyond("OGT", like(_LOWEST), x))
    rounded = vector.fma(x, like(1 / math.log(2)), like(_ROUNDER))
    n = arith.subf(rounded, like(_ROUNDER))
    r = vector.fma(n, like(_LN2_HIGH - math.log(2)), vector.fma(n, like(-_LN2_HIGH), x))
    total = like(_COEFFICIENTS[0])
    for coefficient in (*_COEFFICIENTS[1:], 1.0, 1.0):
        total = vector.fma(total, r, like(coefficient))
    # 2¹²⁸ is not a float, so that one power takes two steps.
    fitting = beyond("OLT", like(_ROUNDER + 127), rounded)
    total = vector.fma(total, arith.subf(rounded, fitting), total)
    power = arith.shli(arith.bitcast(integers, fitting), like(23, integers))
    return arith.mulf(total, arith.bitcast(x.type, power))
