"""What a plan's kernels compute otherwise than IREE's: subnormals and sines."""

import math
from collections.abc import Callable
from functools import partial

from iree.compiler.dialects import arith, vector

from knok_lab.ir.types import boolean, f32
from knok_lab.schedule.dots import JOIN
from knok_lab.worker.cpu.dots import join
from knok_lab.worker.emit.elements import Rules, element_rules
from knok_lab.worker.emit.scalars import Scalar, either, element_type, fma, polynomial, select

# Of exp(r), fitted at Chebyshev's points for |r| ≤ ln(2) / 2.
_COEFFICIENTS = (1.0, 1.0, 0.5, 0.166665767, 0.0416665542, 0.00836323288, 0.00139262508)
_LN2_HIGH = 355 / 512  # few enough bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_BIAS = 127  # of an f32's exponent
_LOWEST, _HIGHEST = -104.0, 89.0  # beyond these the result is 0 or infinite
_SMALLEST_NORMAL = 2.0**-126
_LARGEST_ANGLE = 2.0**16
_HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # in three f32s
# Taylor's series in r², of (sin(r) - r) / r³ and of cos(r).
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(6))


def _split_exp(x: Scalar, rounder: float, scale: float) -> tuple[Scalar, Scalar]:
    """exp(x) is 2ⁿ exp(r). Gives `n` with a bias, in the low bits, and `scale` times exp(r)."""
    rounded = fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    r = fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, x))
    return rounded.bits, polynomial(r, [scale * coefficient for coefficient in _COEFFICIENTS])


def _exp(x: Scalar) -> Scalar:
    is_zero = x < _LOWEST  # such a lane computes exp(0), since some CPUs underflow very slowly
    x = select(is_zero, 0, select(x > _HIGHEST, _HIGHEST, x))
    n, result = _split_exp(x, _ROUNDER + 2 * _BIAS, 1)
    # 2ⁿ itself may not be a normal float, but its two halves are.
    first = (n >> 1) << 23
    for half in (first, (n << 23) - first):
        result = result * half.cast(arith.bitcast, f32)
    return select(is_zero, 0, result)


def exp_of_nonpositive(x: Scalar) -> Scalar:
    """The same in fewer steps, as for a softmax: 2ⁿ⁺³² is always a normal float."""
    is_zero = x < _LOWEST
    n, result = _split_exp(select(is_zero, 0, x), _ROUNDER + _BIAS + 32, 2.0**-32)
    return select(is_zero, 0, result * (n << 23).cast(arith.bitcast, f32))


def _sine(x: Scalar, quarter_turns: int) -> Scalar:
    """sin(x + quarter_turns π / 2), for an angle of at most `_LARGEST_ANGLE`."""
    size = abs(x)
    rounded = fma(size, 2 / math.pi, _ROUNDER)
    n, r = rounded - _ROUNDER, size
    for part in _HALF_PI:
        r = fma(n, -part, r)
    square, quadrant = r * r, rounded.bits + quarter_turns
    sine, cosine = fma(r * square, polynomial(square, _SINE), r), polynomial(square, _COSINE)
    result = select((quadrant & 1).differs(0), cosine, sine)
    sign = quadrant << 30 if quarter_turns else (quadrant << 30) ^ x.bits
    return (result.bits ^ (sign & -(2**31))).cast(arith.bitcast, f32)


def _with_short_cut(for_any_angle: Callable[[Scalar], Scalar], turns: int, x: Scalar) -> Scalar:
    """A large angle takes many more digits of π, so only a vector that has one pays for them."""
    if x.dtype is not f32:
        return for_any_angle(x)
    quick, is_large = _sine(x, turns), abs(x) > _LARGEST_ANGLE
    has_large = is_large.value
    if x.lanes > 1:
        has_large = vector.reduction(element_type(boolean), vector.CombiningKind.OR, has_large)
    return either(
        has_large, lambda: select(is_large, for_any_angle(x), quick), lambda: quick, quick
    )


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

    return rules | {
        "exp": exp,
        "log": log,
        "sin": partial(_with_short_cut, rules["sin"], 0),
        "cos": partial(_with_short_cut, rules["cos"], 1),
        JOIN: join,
    }
