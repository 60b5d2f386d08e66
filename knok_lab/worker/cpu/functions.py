"""What a plan's kernels compute otherwise than IREE's: subnormals, and products of halves."""

import math
from collections.abc import Collection
from functools import partial

from iree.compiler.dialects import arith, llvm, vector

from knok_lab.ir.types import f32, i16, i32
from knok_lab.lowering.elements import Rules, element_rules
from knok_lab.lowering.scalars import Scalar, element_type, fma, in_lanes, polynomial, select
from knok_lab.schedule.formulas import DOT_OF_HALVES, JOIN_HALVES

# Of exp(r), fitted at Chebyshev's points for |r| ≤ ln(2) / 2.
_COEFFICIENTS = (1.0, 1.0, 0.5, 0.166665767, 0.0416665542, 0.00836323288, 0.00139262508)
_LN2_HIGH = 355 / 512  # few enough bits that its multiples are exact
_ROUNDER = 1.5 * 2**23 + 2 * 127  # adding it leaves the nearest integer, biased, in the low bits
_LOWEST, _HIGHEST = -104.0, 89.0  # beyond these the result is 0 or infinite
_SMALLEST_NORMAL = 2.0**-126
PAIRWISE_PRODUCTS = {  # by the number of lanes, with the instruction set that each needs
    4: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}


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


def _dot_of_halves(features: Collection[str], a: Scalar, b: Scalar) -> Scalar:
    """The products of the low halves and of the high halves, added: one instruction on x86."""
    lanes = max(a.lanes, b.lanes)
    feature, name = PAIRWISE_PRODUCTS.get(lanes, ("", ""))
    if feature not in features:
        (a_low, a_high), (b_low, b_high) = (
            [half.apply(arith.shrsi, 16) for half in (x << 16, x)] for x in (a, b)
        )
        return a_low * b_low + a_high * b_high
    words = [x.spread(lanes).value for x in (a, b)]
    halves = [vector.bitcast(in_lanes(element_type(i16), 2 * lanes), x) for x in words]
    return Scalar(llvm.call_intrinsic(words[0].type, name, halves, [], []), i32)


def cpu_rules(features: Collection[str]) -> Rules:
    rules = element_rules("llvm-cpu")

    def exp(x: Scalar) -> Scalar:
        return _exp(x) if x.dtype is f32 else rules["exp"](x)

    def log(x: Scalar) -> Scalar:
        if x.dtype is not f32:
            return rules["log"](x)
        is_tiny = x < _SMALLEST_NORMAL
        result = rules["log"](select(is_tiny, x * 2.0**24, x))
        return select(is_tiny, result - 24 * math.log(2), result)

    return rules | {
        "exp": exp,
        "log": log,
        JOIN_HALVES: lambda low, high: (low & 0xFFFF) | (high << 16),
        DOT_OF_HALVES: partial(_dot_of_halves, features),
    }
