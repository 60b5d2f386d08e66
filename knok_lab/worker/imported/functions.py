"""Our elementary functions and conversions, in place of IREE's, for the ops of imported MLIR."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith

from knok_lab.ir.options import Options
from knok_lab.ir.types import DType, bf16, f64
from knok_lab.primitives import formulas
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.worker.emit import precise
from knok_lab.worker.emit.editing import ScalarRule, replace_op
from knok_lab.worker.emit.elements import convert, element_rules
from knok_lab.worker.emit.scalars import Scalar, fma, select
from knok_lab.worker.inspect.walking import within

_FRACTION_DEPTH = 14  # enough for f64 from 6 on


def _atan2(m: Any, y: Scalar, x: Scalar) -> Scalar:
    """C's, for zeros of either sign and for infinities too."""
    rise, run = abs(y), abs(x)
    slope = select(rise.equals(run), select(rise.equals(0), rise, 1), rise / run)
    angle = formulas.atan(m, slope)
    return select(x.bits < 0, math.pi - angle, angle).with_sign_of(y)


def _cbrt(m: Any, x: Scalar) -> Scalar:
    size = abs(x)
    rough = m.power(size, size.like(1 / 3))
    better = rough + (size / (rough * rough) - rough) / 3  # a step of Newton's method
    return select((size > 0) & (size < math.inf), better, size).with_sign_of(x)


def _erfc(m: Any, x: Scalar) -> Scalar:
    size = x.clamp(1, 30)
    fraction = size
    for depth in range(_FRACTION_DEPTH, 0, -1):  # Laplace's continued fraction
        fraction = size + depth / 2 / fraction
    scaled = select(size < 6, precise.scaled_erfc(size), 1 / math.sqrt(math.pi) / fraction)
    square = size * size
    return select(x < 1, 1 - m.erf(x), m.exp(-square) * (1 - fma(size, size, -square)) * scaled)


def _trunc(x: Scalar) -> Scalar:
    return abs(x).floor().with_sign_of(x)


def _round(x: Scalar) -> Scalar:
    """Halves go away from zero."""
    whole = abs(x).floor()
    return select(abs(x) - whole >= 0.5, whole + 1, whole).with_sign_of(x)


def _saturated(is_signed: bool, dtype: DType, x: Scalar) -> Scalar | None:
    """MLIR leaves a float that no integer holds undefined. JAX gives the nearest, and 0 for NaN."""
    if dtype.kind != "int":
        return None
    x, bits = convert(x, x.dtype.working), 8 * dtype.itemsize - is_signed
    low, beyond = -(2**bits) if is_signed else 0, 2**bits
    inside = select((x > low) & (x < beyond), x, 0)
    whole = inside.cast(arith.fptosi if is_signed else arith.fptoui, dtype)
    return select(x >= beyond, beyond - 1, select(x <= low, low, whole))


def _bf16_conversion(dtype: DType, x: Scalar) -> Scalar | None:
    return convert(x, dtype) if bf16 in (dtype, x.dtype) else None


def _computed_in(wide: DType | None, function: Callable[..., Scalar]) -> ScalarRule:
    """With no `wide` type, 16-bit floats are computed in f32 and the others as they are."""

    def rule(dtype: DType, *operands: Scalar) -> Scalar:
        widened = (convert(x, wide or dtype.working) for x in operands)
        return convert(function(*widened), dtype)

    return rule


def keep_chlo_whole(module: Any) -> None:
    """Turns `chlo.sinh` and the like into `math.sinh`, before IREE spells them out coarsely."""
    for op in list(within(module.operation)):
        dialect, _, name = op.name.partition(".")
        if dialect == "chlo" and name in (*formulas.FORMULAS, "erf", "erfc"):
            (x,) = op.operands
            if isinstance(x.type.element_type, ir.FloatType):
                with ir.InsertionPoint(op), op.location:
                    replace_op(op, ir.Operation.create(f"math.{name}", [x.type], [x]).result)


def scalar_rules(options: Options) -> dict[str, ScalarRule]:
    m = SimpleNamespace(**element_rules(options.backend), where=select)
    direct = {f"math.{name}": getattr(m, name) for name in TRANSCENDENTALS if name != "power"}
    direct |= {"math.powf": m.power, "math.trunc": _trunc, "math.round": _round}
    direct["math.rsqrt"] = lambda x: 1 / m.sqrt(x)
    direct["arith.remf"] = lambda a, b: m.remainder(abs(a), abs(b)).with_sign_of(a)
    direct["math.fpowi"] = m.power
    derived: dict[str, Any] = {**formulas.FORMULAS, "atan2": _atan2, "cbrt": _cbrt, "erfc": _erfc}
    wide = f64 if options.has_f64 and not options.is_spirv else None  # they take many steps
    return {
        **{name: _computed_in(None, function) for name, function in direct.items()},
        **{f"math.{name}": _computed_in(wide, partial(f, m)) for name, f in derived.items()},
        **dict.fromkeys(("arith.extf", "arith.truncf"), _bf16_conversion),
        "arith.fptosi": partial(_saturated, True),
        "arith.fptoui": partial(_saturated, False),
    }
