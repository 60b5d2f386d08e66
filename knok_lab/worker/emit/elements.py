"""What each elementwise primitive does to one element."""

import math as python_math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, math, scf

from knok_lab.ir.types import DType, bf16, boolean, f16, f32, f64, i32, u16, u64
from knok_lab.primitives.elementwise import truncation_type
from knok_lab.worker.emit import portable, precise, shaders
from knok_lab.worker.emit.scalars import Scalar, fma, lane_by_lane, select

Binary = Callable[[Scalar, Scalar], Scalar]
Rules = dict[str, Callable[..., Scalar]]


def _to_f32(x: Scalar) -> Scalar:
    if x.dtype is f16:
        return x.cast(arith.extf, f32)
    # IREE would cancel an extf against the truncf before it, and so drop bf16's rounding.
    return (x.cast(arith.bitcast, u16).cast(arith.extui, i32) << 16).cast(arith.bitcast, f32)


def _rounded_to_odd(x: Scalar) -> Scalar:
    """From `f64` to `f32`, in a way that keeps a second rounding right."""
    single = x.cast(arith.truncf, f32)
    back = single.cast(arith.extf, f64)
    toward_zero = single.bits - (abs(back) > abs(x)).cast(arith.extui, i32)
    return select(back.equals(x), single, (toward_zero | 1).cast(arith.bitcast, f32))


def _to_half(x: Scalar, dtype: DType) -> Scalar:
    if x.dtype is f64:
        x = _rounded_to_odd(x) if dtype is f16 else x.cast(arith.truncf, f32)
    if dtype is f16:
        return x.cast(arith.truncf, f16)
    rounded = select(x.equals(x), (x.bits + 0x7FFF + ((x.bits >> 16) & 1)) >> 16, 0x7FC0)
    return rounded.cast(arith.trunci, u16).cast(arith.bitcast, bf16)


def convert(x: Scalar, dtype: DType) -> Scalar:
    x = _to_f32(x) if x.dtype.is_half else x
    if x.dtype is dtype:
        return x
    if dtype is boolean:
        return x.differs(0)
    if dtype.is_half:
        return _to_half(x if x.is_float else convert(x, f32), dtype)
    if x.is_float and dtype.kind == "float":
        return x.cast(arith.extf if dtype is f64 else arith.truncf, dtype)
    if x.is_float:
        x = select(x >= 2.0**63, x - 2.0**64, x) if dtype is u64 else x
        least = (signed := truncation_type(dtype)).limits[0]
        return convert(select(abs(x) < -least, x, least).cast(arith.fptosi, signed), dtype)
    if dtype.kind == "float":
        if x.dtype is not boolean and x.dtype.itemsize < 4:
            return convert(convert(x, i32), dtype)
        return x.cast(arith.sitofp if x.has_sign else arith.uitofp, dtype)
    if x.dtype is boolean or dtype.itemsize > x.dtype.itemsize:
        return x.cast(arith.extsi if x.has_sign else arith.extui, dtype)
    is_narrower = dtype.itemsize < x.dtype.itemsize
    return x.cast(arith.trunci, dtype) if is_narrower else Scalar(x.value, dtype)


def _convert_in_a_shader(x: Scalar, dtype: DType) -> Scalar:
    if x.dtype is dtype or f16 not in (x.dtype, dtype):
        return convert(x, dtype)
    if x.dtype is f16:
        return convert(shaders.from_f16(x), dtype)
    return shaders.to_f16(_rounded_to_odd(x) if x.dtype is f64 else convert(x, f32))


def _truncated_remainder(a: Scalar, b: Scalar) -> Scalar:
    """C's `fmod`. For f64, which IREE cannot link, it is long division in steps of 50 bits."""
    if a.dtype is f32:
        return a.apply(arith.remf, b)
    if max(a.lanes, b.lanes) > 1:
        return lane_by_lane(_truncated_remainder, a, b)
    divisor = abs(b)
    start = select((abs(a) < python_math.inf) & (divisor > 0), abs(a), python_math.nan)
    loop = scf.WhileOp([start.value.type], [start.value])
    with ir.InsertionPoint(block := loop.before.blocks.append(start.value.type)):
        scf.condition((Scalar(block.arguments[0], f64) >= divisor).value, block.arguments)
    with ir.InsertionPoint(block := loop.after.blocks.append(start.value.type)):
        rest = Scalar(block.arguments[0], f64)
        gap = ((rest.bits >> 52) - (divisor.bits >> 52) - 50).maximum(0)
        multiple = (divisor.bits + (gap << 52)).cast(arith.bitcast, f64)
        rest = fma(-(rest / multiple).floor(), multiple, rest)
        scf.yield_([select(rest < 0, rest + multiple, rest).value])
    return Scalar(loop.result, f64).with_sign_of(a)


def _unsigned_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """By a signed division of half of `a`, since IREE has no unsigned one for SPIR-V."""
    divisor = b.maximum(1)
    is_huge = divisor > b.dtype.limits[1] // 2
    even = select(is_huge, 0, ((a >> 1) / select(is_huge, 1, divisor)) << 1)
    quotient = select(a - even * divisor >= divisor, even + 1, even)
    return select(b.equals(0), 0, quotient), a - quotient * divisor


def _divmod(fmod: Binary, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """NumPy's: the quotient rounds down, and nothing traps."""
    if a.dtype.is_unsigned:
        return _unsigned_divmod(a, b)
    if a.is_float:
        rest = fmod(a, b)
        quotient = (a - rest) / b
    else:
        divisor = select(b.equals(0) | b.equals(-1), 1, b)
        quotient = a / divisor
        rest = a - quotient * divisor  # SPIR-V's remainder is wrong for the least integer
    overshot = rest.differs(0) & ((rest < 0) ^ (b < 0))
    quotient, rest = select(overshot, quotient - 1, quotient), select(overshot, rest + b, rest)
    if not a.is_float:
        return select(b.equals(0), 0, select(b.equals(-1), -a, quotient)), rest
    whole = quotient.floor()
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    whole = select(quotient.equals(0), whole.with_sign_of(a / b), whole)
    return select(b.equals(0), a / b, whole), rest.with_sign_of(b)


def _power(on_floats: Binary, base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return on_floats(base, exponent)
    result = base.like(1)
    for bit in range(base.dtype.limits[1].bit_length()):
        result = select((exponent & (1 << bit)).differs(0), result * base, result)
        base = base * base
    return result


def _in_f64(function: Callable[..., Scalar], *operands: Scalar) -> Scalar:
    return convert(function(*[convert(x, f64) for x in operands]), operands[0].dtype)


_PLAIN: Rules = {
    "negative": operator.neg,
    "abs": operator.abs,
    "invert": operator.invert,
    "sqrt": lambda x: x.apply(math.sqrt),
    "floor": Scalar.floor,
    "ceil": lambda x: x.apply(math.ceil),
    "rint": Scalar.rint,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": Scalar.equals,
    "not_equal": Scalar.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "select": select,
    "convert": convert,
    "stop_gradient": lambda x: x,
}
# The two operands may turn out to be one value, whose comparison IREE would then fold.
_NAN_AWARE: Rules = {
    "equal": lambda a, b: a.equals(b) & a.equals(a),
    "not_equal": lambda a, b: ~(a.equals(b) & a.equals(a)),
}
_FOR_SHADERS: Rules = {"convert": _convert_in_a_shader, "divide": shaders.divide}
_FUNCTIONS = ("exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "tanh", "erf", "power")


def _widened_sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    return precise.widened_sin_and_cos(convert(x, f64), is_single=x.dtype is f32)


_IN_F64: Rules = {name: partial(_in_f64, getattr(precise, name)) for name in _FUNCTIONS}
# IREE gets these right in f32 on the CPU.
_NATIVE: Rules = {
    **{
        name: partial(Scalar.apply, builder=getattr(math, name))
        for name in ("exp", "expm1", "log", "log1p", "tanh")
    },
    "erf": lambda x: x.apply(math.erf).with_sign_of(x),
}


def element_rules(backend: str) -> Rules:
    is_cpu = backend == "llvm-cpu"
    double: dict[str, Any] = {
        **_IN_F64,
        "fmod": _truncated_remainder,
        "sin_and_cos": _widened_sin_and_cos,
    }
    single = double | _NATIVE if is_cpu else {name: getattr(portable, name) for name in double}

    if backend in (
        "cuda",
        "rocm",
    ):  # their libraries are exact enough, and ours crashes ROCm's LLVM
        double["sin_and_cos"] = lambda x: (x.apply(math.sin), x.apply(math.cos))

    def by_type(name: str, *operands: Scalar) -> Any:
        return (single if operands[0].dtype is f32 else double)[name](*operands)

    def trigonometric(pick: Binary) -> Callable[[Scalar], Scalar]:
        return lambda x: convert(pick(*by_type("sin_and_cos", x)), x.dtype)

    fmod = partial(by_type, "fmod")
    return {
        **_PLAIN,
        **({} if is_cpu else _NAN_AWARE),
        **(_FOR_SHADERS if backend.endswith("spirv") else {}),
        **{name: partial(by_type, name) for name in _FUNCTIONS},
        "power": partial(_power, partial(by_type, "power")),
        "floor_divide": lambda a, b: _divmod(fmod, a, b)[0],
        "remainder": lambda a, b: _divmod(fmod, a, b)[1],
        "sin": trigonometric(lambda sine, _: sine),
        "cos": trigonometric(lambda _, cosine: cosine),
        "tan": trigonometric(operator.truediv),
    }
