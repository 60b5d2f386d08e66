"""Arithmetic for x86 CPUs from before AVX2, which have no instructions for it.

IREE would call small library functions of its own. They round an `fma` twice, flush `f16`'s
subnormals, or do not link.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

from iree.compiler.dialects import arith

from knok_lab.ir.types import DType, f16, f32, f64, i16, i32
from knok_lab.worker.emit.editing import ScalarRule, replace_scalar_ops
from knok_lab.worker.emit.precise import exact_sum
from knok_lab.worker.emit.scalars import Scalar, select

_EXPONENT_GAP = (127 - 15) << 23  # between the biases of f32 and f16, among the bits of an f32


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Two numbers of 26 bits each that add up to `x`."""
    high = ((x.bits + (1 << 26)) & -(1 << 27)).cast(arith.bitcast, f64)
    return high, x - high


def _fma(dtype: DType, a: Scalar, b: Scalar, c: Scalar) -> Scalar | None:
    """By Dekker's exact product. The library's f32 version is right."""
    if dtype is not f64:
        return None
    # The lower half of a tiny number would be subnormal, and count as zero.
    scale = select((abs(b) < 2.0**-800) & (abs(c) < 2.0**-700), b.like(2.0**200), 1)
    b, c = b * scale, c * scale
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total, also_lost = exact_sum(product, c)
    correction = lost + also_lost
    is_inexact = (abs(correction) > 0) & (abs(correction) < math.inf)
    return select(is_inexact, total + correction, total) / scale


def _rint(dtype: DType, x: Scalar) -> Scalar:
    """From `whole` on, floats have no digits after the point, so adding it rounds."""
    whole = 1 / dtype.eps
    return select(abs(x) < whole, ((abs(x) + whole) - whole).with_sign_of(x), x)


def _floor(dtype: DType, x: Scalar) -> Scalar:
    nearest = _rint(dtype, x)
    return select(nearest > x, nearest - 1, nearest)


def _to_f16(dtype: DType, x: Scalar) -> Scalar | None:
    if dtype is not f16 or x.dtype is not f32:
        return None
    size = abs(x)
    normal = (size.bits - _EXPONENT_GAP + 0xFFF + ((size.bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).bits - x.like(0.5).bits  # the sum keeps just the bits that f16 has
    beyond = select(size.equals(size), normal.like(0x7C00), 0x7E00)
    bits = select(size < 2.0**-14, subnormal, select(size < 2.0**16, normal, beyond))
    return (bits | ((x.bits >> 16) & 0x8000)).cast(arith.trunci, i16).cast(arith.bitcast, f16)


def _from_f16(dtype: DType, x: Scalar) -> Scalar | None:
    if x.dtype is not f16 or dtype is not f32:
        return None
    bits = x.cast(arith.bitcast, i16).cast(arith.extui, i32)
    size = bits & 0x7FFF
    subnormal = (size.cast(arith.sitofp, f32) * 2.0**-24).bits
    normal = (size << 13) + select(size < 0x7C00, size.like(_EXPONENT_GAP), 2 * _EXPONENT_GAP)
    wide = select(size < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)
    return wide.cast(arith.bitcast, f32)


# By the instruction set that makes them unnecessary.
_RULES: dict[str, dict[str, ScalarRule]] = {
    "fma": {"math.fma": _fma},
    "f16c": {"arith.truncf": _to_f16, "arith.extf": _from_f16},
    "sse4.1": {
        "math.roundeven": _rint,
        "math.floor": _floor,
        "math.ceil": lambda dtype, x: -_floor(dtype, -x),
    },
}


def replace_library_calls(ops: Callable[[], Iterable[Any]], features: Collection[str]) -> None:
    for feature, rules in _RULES.items():
        if "sse2" in features and feature not in features:
            replace_scalar_ops(ops(), rules)
