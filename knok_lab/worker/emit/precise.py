"""Elementary functions in f64, good to a few units in the last place.

IREE's own versions do not link, lose digits, or call a scalar library. These use only arithmetic,
so they vectorize. A `Pair` is a value and the rounding error it left, for twice the precision.
Functions that take another function share their outer steps with `portable.py`.
"""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache, partial

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, tensor
from numpy.polynomial import chebyshev

from knok_lab.ir.types import f64
from knok_lab.worker.emit.scalars import (
    Scalar,
    fma,
    lane_by_lane,
    polynomial,
    rounded_product,
    select,
)

Pair = tuple[Scalar, Scalar]
Unary = Callable[[Scalar], Scalar]

_FRACTION_BITS = 52
_BIAS = 1023
_CHUNK_BITS = 24  # of 2 / pi; a chunk times half a significand is exact
_CHUNKS_USED = 9
_CHUNKS_FOR_ANY_F64 = _BIAS // _CHUNK_BITS + _CHUNKS_USED


def _in_two_floats(exact: Fraction) -> tuple[float, float]:
    return float(exact), float(exact - Fraction(float(exact)))


def _ln(number: int) -> Fraction:
    with localcontext(prec=50):
        return Fraction(Decimal(number).ln())


_LN2 = _in_two_floats(_ln(2))


@cache
def two_over_pi(width: int = _CHUNK_BITS, count: int = _CHUNKS_FOR_ANY_F64) -> list[int]:
    """Its first digits in base `2 ** width`, from Machin's formula."""
    one = 1 << (count * width + 64)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(300))

    bits = (2 * one << count * width) // (16 * arccot(5) - 4 * arccot(239))
    return [bits >> place * width & (1 << width) - 1 for place in range(count)][::-1]


def exact_sum(a: Scalar, b: Scalar) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _times(a: Pair, high: Scalar | float, low: Scalar | float = 0.0) -> Pair:
    product = rounded_product(a[0], high)
    return product, fma(a[0], high, -product) + fma(a[0], low, a[1] * high)


def _as_integer(whole: Scalar) -> Scalar:
    """The low bits of a whole float. Unlike a conversion, this is defined for NaN."""
    return (whole + 1.5 * 2.0**_FRACTION_BITS).bits


def _two_to(whole: Scalar) -> Scalar:
    return (_as_integer(whole + _BIAS) << _FRACTION_BITS).cast(arith.bitcast, f64)


def _scaled(x: Scalar, whole: Scalar) -> Scalar:
    """`x * 2 ** whole`, in two steps since the power alone may overflow."""
    half = (whole * 0.5).floor()
    return x * _two_to(half) * _two_to(whole - half)


def _expm1_near_zero(r: Scalar) -> Scalar:
    return fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, 15)]), r)


def _reduce_exponent(x: Scalar) -> tuple[Scalar, Scalar]:
    """`n` and a small `r` with `x = n * ln(2) + r`."""
    x = x.clamp(-750, 710)
    n = (x * (1 / _LN2[0])).rint()
    return n, fma(n, -_LN2[1], fma(n, -_LN2[0], x))


def exp(x: Scalar, correction: Scalar | None = None) -> Scalar:
    n, r = _reduce_exponent(x)
    return _scaled(1 + _expm1_near_zero(r if correction is None else r + correction), n)


def exp2(x: Scalar) -> Scalar:
    x = x.clamp(-1080, 1025)
    n = x.rint()
    return _scaled(1 + _expm1_near_zero((x - n) * _LN2[0]), n)


def expm1(x: Scalar) -> Scalar:
    n, r = _reduce_exponent(select(x < -50, -50, x))
    inverse = _two_to(-n.clamp(-100, 100))
    return select(x.equals(0), x, _scaled(_expm1_near_zero(r) + (1 - inverse), n))


def tanh(x: Scalar, expm1: Unary = expm1) -> Scalar:
    grown = expm1(2 * abs(x).clamp(0, 20))
    return (grown / (grown + 2)).with_sign_of(x)


def _log_pair(x: Scalar) -> Pair:
    """For a positive, finite `x = m * 2 ** k`, by the series in `s = (m - 1) / (m + 1)`."""
    is_subnormal = x < 2.0**-1022
    bits = select(is_subnormal, x * 2.0**54, x).bits
    low_end = int(np.float64(math.sqrt(0.5)).view(np.int64))
    k = (bits - low_end).apply(arith.shrsi, _FRACTION_BITS)
    m = (bits - (k << _FRACTION_BITS)).cast(arith.bitcast, f64)
    exponent = k.cast(arith.sitofp, f64) - select(is_subnormal, x.like(54), 0)

    above, above_error = exact_sum(m, m.like(1))
    s = (m - 1) / above
    s_error = (fma(-s, above, m - 1) - s * above_error) / above
    square = _times((s, s_error), s, s_error)
    cube = _times(square, s, s_error)
    third = _times(cube, *_in_two_floats(Fraction(2, 3)))
    rest = cube[0] * square[0] * polynomial(square[0], [2 / n for n in range(5, 29, 2)])
    series, series_error = exact_sum(s + s, third[0])
    whole = _times((exponent, x.like(0)), *_LN2)
    total, error = exact_sum(whole[0], series)
    return exact_sum(total, error + (series_error + 2 * s_error + third[1] + rest + whole[1]))


def with_log_limits(x: Scalar, ordinary: Scalar) -> Scalar:
    edge = select(x.equals(0), -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), ordinary, edge)


def log(x: Scalar) -> Scalar:
    return with_log_limits(x, _log_pair(x)[0])


def _log_to_base(x: Scalar, base: int) -> Scalar:
    value, error = _times(_log_pair(x), *_in_two_floats(1 / _ln(base)))
    return with_log_limits(x, value + error)


def log2(x: Scalar) -> Scalar:
    return _log_to_base(x, 2)


def log10(x: Scalar) -> Scalar:
    return _log_to_base(x, 10)


def log1p(x: Scalar) -> Scalar:
    total, error = exact_sum(x, x.like(1))
    result = with_log_limits(total, _log_pair(total)[0] + error / total)
    return select(x.equals(0), x, result)


def _positive_power(size: Scalar, y: Scalar) -> Scalar:
    high, low = _log_pair(size)
    exponent, error = _times((with_log_limits(size, high), low), y)
    return exp(exponent, select(abs(exponent) < 750, error, 0))


def power(
    x: Scalar, y: Scalar, of_size: Callable[[Scalar, Scalar], Scalar] = _positive_power
) -> Scalar:
    magnitude = select(abs(x).equals(1), 1, of_size(abs(x), y))
    is_whole = y.floor().equals(y)
    is_odd = is_whole & (y * 0.5).floor().differs(y * 0.5)
    signed = select(is_odd, magnitude.with_sign_of(x), magnitude)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return select(y.equals(0), 1, select(is_complex, math.nan, signed))


@cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of `erfc(x) * exp(x * x)` on 1 to 6, as a polynomial in `(12 / x - 7) / 5`."""
    points = chebyshev.chebpts1(2000)
    values = np.array([math.erfc(x) * math.exp(x * x) for x in 12 / (5 * points + 7)])
    fit = chebyshev.chebfit(points, values, degree)
    fit += chebyshev.chebfit(points, values - chebyshev.chebval(points, fit), degree)  # refines
    return list(chebyshev.cheb2poly(fit))


def scaled_erfc(x: Scalar, degree: int = 24) -> Scalar:
    """`erfc(x) * exp(x * x)`, for `x` from 1 to 6."""
    return polynomial(2.4 / x - 1.4, _erfc_coefficients(degree))


def erf(x: Scalar, exp: Unary = exp, degree: int = 24) -> Scalar:
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(degree)]
    near = x * polynomial(x * x, [2 / math.sqrt(math.pi) * term for term in terms])
    size = abs(x).clamp(1, 6)
    far = 1 - exp(-(size * size)) * scaled_erfc(size, degree)
    return select(abs(x) < 1, near, far.with_sign_of(x))


def _quarter_turn_terms(size: Scalar, is_single: bool) -> list[Scalar]:
    """Exact products that add up to `size * 2 / pi`, give or take a multiple of 4."""
    weights = [2.0 ** (-_CHUNK_BITS * (place + 1)) for place in range(_CHUNKS_USED)]
    if is_single:
        return [size * (chunk * w) for chunk, w in zip(two_over_pi(), weights[:8], strict=False)]
    # The chunks before `first` would only add multiples of 4.
    first = ((size.bits >> _FRACTION_BITS) - (_BIAS + 54)).maximum(0) / _CHUNK_BITS
    bits = size.bits - ((first * _CHUNK_BITS) << _FRACTION_BITS)
    high = (bits & -(1 << 27)).cast(arith.bitcast, f64)
    low = bits.cast(arith.bitcast, f64) - high
    chunks = ir.DenseElementsAttr.get(np.array(two_over_pi(), np.float64))
    table = arith.constant(chunks.type, chunks)

    def look_up(place: Scalar) -> Scalar:
        return Scalar(tensor.extract(table, [place.index]), f64)

    terms = []
    for place, weight in enumerate(weights):
        chunk = lane_by_lane(look_up, first + place) * weight
        terms += [high * chunk, low * chunk]
    return terms


def _reduce_angle(is_single: bool, size: Scalar) -> Pair:
    """The nearest number of quarter turns, and the angle that is left."""
    turns = fraction = error = size.like(0)
    for term in _quarter_turn_terms(size, is_single):
        term = fma((term * 0.25).rint(), -4, term)
        if is_single:
            fraction = fraction + term
        else:
            fraction, lost = exact_sum(fraction, term)
            error = error + lost
        nearest = fraction.rint()
        turns, fraction = turns + nearest, fraction - nearest
    return _as_integer(turns), fma(fraction, math.pi / 2, error * (math.pi / 2))


def sin_and_cos(x: Scalar, reduce_angle: Callable[[Scalar], Pair], degree: int) -> Pair:
    size = abs(x)
    quadrant, r = reduce_angle(size)
    quadrant, r = select(size < 0.75, 0, quadrant), select(size < 0.75, size, r)
    square = r * r
    odd, even = (
        polynomial(square, [(-1) ** n / math.factorial(2 * n + shift) for n in range(1, degree)])
        for shift in (1, 0)
    )
    sine, cosine = fma(r * square, odd, r), fma(square, even, 1)
    is_odd = (quadrant & 1).differs(0)
    sine, cosine = select(is_odd, cosine, sine), select(is_odd, -sine, cosine)
    sign = select((quadrant & 2).differs(0), x.like(-1), 1)
    sign = select(size < math.inf, sign, math.nan)
    return sine * sign * x.like(1).with_sign_of(x), cosine * sign


def widened_sin_and_cos(x: Scalar, is_single: bool) -> Pair:
    """`is_single` says that `x` came from an f32, which needs far fewer digits of pi."""
    return sin_and_cos(x, partial(_reduce_angle, is_single), 6 if is_single else 9)
