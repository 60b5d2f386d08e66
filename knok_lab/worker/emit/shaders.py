"""Conversions and division for SPIR-V, whose own instructions may round as a driver likes."""

from iree.compiler.dialects import arith

from knok_lab.ir.types import f16, f32, i32, u16
from knok_lab.worker.emit.scalars import Scalar, fma, select

_DROPPED_BITS = 13  # of an f32's significand, in an f16
_BIAS_GAP = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _SMALLEST_NORMAL_HALF = 0x7C00, 0x7E00, 0x0400
_INFINITY = 0x7F800000
_SMALLEST_HALF = 2.0**-24


def to_f16(x: Scalar) -> Scalar:
    """From `f32`, by its bits. With its own conversions, NVIDIA's driver gave wrong numbers."""
    size = x.bits & 0x7FFFFFFF
    rounded = size - _BIAS_GAP + 0xFFF + ((size >> _DROPPED_BITS) & 1)  # ties go to even
    normal = (rounded >> _DROPPED_BITS).minimum(_HALF_INFINITY)
    is_subnormal = size < _BIAS_GAP + (_SMALLEST_NORMAL_HALF << _DROPPED_BITS)
    subnormal = (
        select(is_subnormal, abs(x) * (1 / _SMALLEST_HALF), 0).rint().cast(arith.fptosi, i32)
    )
    bits = select(size > _INFINITY, _HALF_NAN, select(is_subnormal, subnormal, normal))
    return (bits | ((x.bits >> 16) & 0x8000)).cast(arith.trunci, u16).cast(arith.bitcast, f16)


def from_f16(x: Scalar) -> Scalar:
    bits = x.cast(arith.bitcast, u16).cast(arith.extui, i32)
    size = bits & 0x7FFF
    normal = (size << _DROPPED_BITS) + select(
        size >= _HALF_INFINITY, size.like(2 * _BIAS_GAP), _BIAS_GAP
    )
    subnormal = (size.cast(arith.sitofp, f32) * _SMALLEST_HALF).bits
    single = select(size < _SMALLEST_NORMAL_HALF, subnormal, normal)
    return (single | ((bits & 0x8000) << 16)).cast(arith.bitcast, f32)


def divide(a: Scalar, b: Scalar) -> Scalar:
    """A shader's quotient may be two last places off, so that `x / x` is not 1. This mends it."""
    quotient = a / b
    rest = fma(-quotient, b, a)
    mended = quotient + rest / b
    return select(abs(fma(-mended, b, a)) < abs(rest), mended, quotient)
