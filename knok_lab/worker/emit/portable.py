"""Elementary functions in f32, for targets whose own are coarse or that lack f64.

Steps that need more digits than f32 has are done in 64-bit fixed point. Unlike tricks with floats,
those survive a driver that reorders arithmetic or has no fused multiply-add.
"""

import math

from iree.compiler.dialects import arith

from knok_lab.ir.types import f32, i32, i64
from knok_lab.worker.emit import precise
from knok_lab.worker.emit.scalars import Scalar, polynomial, select

_LN2 = math.log(2)
_WORD = 2**32 - 1


def _fixed(x: Scalar, bits: int) -> Scalar:
    """`x * 2 ** bits` as an i64. It must fit in 32 bits."""
    return (x * 2.0**bits).cast(arith.fptosi, i32).cast(arith.extsi, i64)


def _float(low_word: Scalar) -> Scalar:
    return low_word.cast(arith.trunci, i32).cast(arith.sitofp, f32)


def _signed_shift(x: Scalar, left: Scalar | int) -> Scalar:
    left = x.like(left)
    return (x << left.clamp(0, 63)).apply(arith.shrsi, (-left).clamp(0, 63))


def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """Integers with `abs(x) = significand * 2 ** exponent`."""
    bits = abs(x).bits.cast(arith.extui, i64)
    biased = (bits >> 23).maximum(1)
    return bits - ((biased - 1) << 23), biased - 150


def _scaled(x: Scalar, exponent: Scalar) -> Scalar:
    """`x * 2 ** exponent`. Adding to the bits keeps a driver from merging the two steps."""
    exponent = exponent.cast(arith.trunci, i32)
    first = exponent.apply(arith.shrsi, 1)
    partly = select(x.equals(0), x, (x.bits + (first << 23)).cast(arith.bitcast, f32))
    return partly * ((exponent - first + 127) << 23).cast(arith.bitcast, f32)


def _expm1_near_zero(r: Scalar) -> Scalar:
    return r + r * r * polynomial(r, [1 / math.factorial(n) for n in range(2, 10)])


def _two_to(power: Scalar) -> Scalar:
    """`power` has 32 bits after the point."""
    whole = (power + 2**31).apply(arith.shrsi, 32)
    return _scaled(1 + _expm1_near_zero(_float(power) * (_LN2 / 2**32)), whole)


def _unless_nan(x: Scalar, result: Scalar) -> Scalar:
    return select(x.equals(x), result, x)


def exp(x: Scalar) -> Scalar:
    product = _fixed(x.clamp(-105, 89), 24) * round(2**31 / _LN2)
    return _unless_nan(x, _two_to(product.apply(arith.shrsi, 23)))


def exp2(x: Scalar) -> Scalar:
    return _unless_nan(x, _two_to(_fixed(x.clamp(-152, 129), 23) << 9))


def expm1(x: Scalar) -> Scalar:
    return select(abs(x) < 0.7, _expm1_near_zero(x).with_sign_of(x), exp(x) - 1)


def tanh(x: Scalar) -> Scalar:
    return precise.tanh(x, expm1)


def erf(x: Scalar) -> Scalar:
    return precise.erf(x, exp, degree=10)


def _around_one(x: Scalar) -> tuple[Scalar, Scalar]:
    """`k`, and `m` within a factor of `sqrt(2)` of 1, with `x = m * 2 ** k`."""
    is_subnormal = x < 2.0**-126
    bits = select(is_subnormal, x * 2.0**24, x).bits
    k = (bits - 0x3F3504F3).apply(arith.shrsi, 23)
    return select(is_subnormal, k - 24, k), (bits - (k << 23)).cast(arith.bitcast, f32)


def _series(f: Scalar) -> tuple[Scalar, Scalar]:
    """`s` and `rest`, with `log(1 + f) = 2 * s * (1 + rest)`."""
    s = f / (2 + f)
    return s, s * s * polynomial(s * s, [1 / n for n in range(3, 15, 2)])


def _log1p_near_zero(f: Scalar) -> Scalar:
    s, rest = _series(f)
    return f - s * (f - 2 * rest)


def _log(x: Scalar, base: float) -> Scalar:
    k, m = _around_one(x)
    whole = k.cast(arith.sitofp, f32) * math.log(2, base)
    return precise.with_log_limits(x, whole + _log1p_near_zero(m - 1) * (1 / math.log(base)))


def log(x: Scalar) -> Scalar:
    return _log(x, math.e)


def log2(x: Scalar) -> Scalar:
    return _log(x, 2)


def log10(x: Scalar) -> Scalar:
    return _log(x, 10)


def log1p(x: Scalar) -> Scalar:
    return select((x > -0.4) & (x < 0.7), _log1p_near_zero(x).with_sign_of(x), log(1 + x))


def _positive_power(size: Scalar, y: Scalar) -> Scalar:
    k, m = _around_one(size)
    f = _fixed(m, 24) - 2**24
    slope = f.like(round(2**62 / _LN2)) / (f + 2**25)  # with 37 bits after the point
    slope = slope + (((slope >> 12) * _fixed(_series(m - 1)[1], 37)) >> 25)
    logarithm = (k.cast(arith.extsi, i64) << 54) + (f * slope).apply(arith.shrsi, 7)
    significand, exponent = _split(y)
    high, low = logarithm.apply(arith.shrsi, 31), logarithm & (2**31 - 1)
    power = _signed_shift(significand * high, exponent + 9)
    power = power + _signed_shift(significand * low, exponent - 22)
    estimate = y * log2(size)
    beyond = select(estimate > 0, y.like(math.inf), _unless_nan(estimate, y.like(0)))
    return select(abs(estimate) < 160, _two_to(select(y < 0, -power, power)), beyond)


def power(x: Scalar, y: Scalar) -> Scalar:
    return precise.power(x, y, _positive_power)


def _quarter_turns(size: Scalar) -> Scalar:
    """`size * 2 / pi` modulo 4, with 62 bits after the point."""
    significand, exponent = _split(size)
    # Bits of 2 / pi before this place would only add multiples of 4.
    place = (exponent + 30).maximum(0)
    table = [0, *precise.two_over_pi(32, 8)]

    def word(offset: int) -> Scalar:
        pair = place.like(0)
        for row in range(5):
            joined = table[row + offset] << 32 | table[row + offset + 1]
            pair = select((place >> 5).equals(row), joined - (joined >> 63 << 64), pair)
        return significand * ((pair >> (32 - (place & 31))) & _WORD)

    return (word(0) << 32) + word(1) + (word(2) >> 32)


def _reduce_angle(size: Scalar) -> tuple[Scalar, Scalar]:
    turns = _quarter_turns(size)
    fraction = abs(turns << 2)
    high, middle, low = (_float((fraction >> at) & (2**21 - 1)) for at in (43, 22, 1))
    angle = (high + (middle + low * 2.0**-21) * 2.0**-21) * (math.pi / 2**22)
    return (turns + 2**61) >> 62, select((turns << 2) < 0, -angle, angle)


def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    return precise.sin_and_cos(x, _reduce_angle, degree=6)


def fmod(a: Scalar, b: Scalar) -> Scalar:
    """C's `fmod`, by long division of the significands, 39 bits at a time."""
    (rest, high), (divisor, low) = _split(a), _split(b)
    divisor, gap = divisor.maximum(1), high - low
    for _ in range(7):
        step = gap.clamp(0, 39)
        shifted = rest << step  # it stays positive; IREE has no unsigned remainder for SPIR-V
        rest, gap = shifted - shifted / divisor * divisor, gap - step
    exact = select(abs(a) < abs(b), a, _scaled(_float(rest), low).with_sign_of(a))
    return select((abs(a) < math.inf) & (abs(b) > 0), exact, math.nan)
