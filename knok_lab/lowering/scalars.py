"""Arithmetic on single MLIR values, written with Python's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, math

from knok_lab.ir.types import DType, boolean, i32, i64


def element_type(dtype: DType) -> Any:
    if dtype.kind != "float":
        return ir.IntegerType.get_signless(1 if dtype is boolean else 8 * dtype.itemsize)
    floats = {"f16": ir.F16Type, "bf16": ir.BF16Type, "f32": ir.F32Type, "f64": ir.F64Type}
    return floats[dtype.name].get()


def literal(number: Any, dtype: DType) -> Scalar:
    type = element_type(dtype)
    if dtype.kind == "float":
        return Scalar(arith.constant(type, ir.FloatAttr.get(type, float(number))), dtype)
    if dtype is boolean:
        return Scalar(arith.constant(type, ir.BoolAttr.get(bool(number))), dtype)
    half = 1 << (type.width - 1)  # MLIR's integers have no sign, and are given as signed
    bits = (int(number) + half) % (2 * half) - half
    return Scalar(arith.constant(type, ir.IntegerAttr.get(type, bits)), dtype)


def _binary(
    on_floats: Any, on_integers: Any, on_unsigned: Any = None
) -> Callable[[Scalar, Any], Scalar]:
    def apply(self: Scalar, other: Any) -> Scalar:
        builder = (self.dtype.is_unsigned and on_unsigned) or on_integers
        return self.apply(on_floats if self.is_float else builder, other)

    return apply


def _reflected(forward: Callable[[Scalar, Any], Scalar]) -> Callable[[Scalar, Any], Scalar]:
    return lambda self, other: forward(self.like(other), self)


def _comparison(on_floats: str, signed: str, unsigned: str) -> Callable[[Scalar, Any], Scalar]:
    def compare(self: Scalar, other: Any) -> Scalar:
        operands = self.value, self.like(other).value
        if self.is_float:
            return Scalar(arith.cmpf(arith.CmpFPredicate[on_floats], *operands), boolean)
        predicate = arith.CmpIPredicate[signed if self.has_sign else unsigned]
        return Scalar(arith.cmpi(predicate, *operands), boolean)

    return compare


@dataclass(frozen=True, eq=False)
class Scalar:
    value: Any
    dtype: DType

    @property
    def has_sign(self) -> bool:
        return self.dtype is not boolean and not self.dtype.is_unsigned

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "float"

    def like(self, other: Any) -> Scalar:
        return other if isinstance(other, Scalar) else literal(other, self.dtype)

    def apply(self, builder: Any, *others: Any) -> Scalar:
        return Scalar(builder(self.value, *[self.like(x).value for x in others]), self.dtype)

    def cast(self, builder: Any, dtype: DType) -> Scalar:
        return Scalar(builder(element_type(dtype), self.value), dtype)

    @property
    def bits(self) -> Scalar:
        """A 32- or 64-bit float as the integer with the same bits."""
        return self.cast(arith.bitcast, i64 if self.dtype.itemsize == 8 else i32)

    @property
    def index(self) -> Any:
        return arith.index_cast(ir.IndexType.get(), self.value)

    __add__ = __radd__ = _binary(arith.addf, arith.addi)
    __mul__ = __rmul__ = _binary(arith.mulf, arith.muli)
    __sub__ = _binary(arith.subf, arith.subi)
    __truediv__ = _binary(arith.divf, arith.divsi)
    __rsub__ = _reflected(__sub__)
    __rtruediv__ = _reflected(__truediv__)
    __and__ = _binary(None, arith.andi)
    __or__ = _binary(None, arith.ori)
    __xor__ = _binary(None, arith.xori)
    __lshift__ = _binary(None, arith.shli)
    __rshift__ = _binary(None, arith.shrui)
    __lt__ = _comparison("OLT", "slt", "ult")
    __le__ = _comparison("OLE", "sle", "ule")
    # VMVX gets the other predicates wrong for NaN, so they are made from these three.
    __gt__ = _reflected(__lt__)
    __ge__ = _reflected(__le__)
    _equals = _comparison("OEQ", "eq", "eq")
    maximum = _binary(arith.maximumf, arith.maxsi, arith.maxui)
    minimum = _binary(arith.minimumf, arith.minsi, arith.minui)

    def __neg__(self) -> Scalar:
        return self.apply(arith.negf) if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        return self.apply(math.absf) if self.is_float else self.maximum(-self)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def equals(self, other: Any) -> Scalar:
        if self.is_float and isinstance(other, Scalar) and other.value == self.value:
            # By the bits, since a GPU's driver may take x == x to be true.
            return abs(self).bits <= self.like(float("inf")).bits
        return self._equals(other)

    def differs(self, other: Any) -> Scalar:
        return ~self.equals(other)

    def rint(self) -> Scalar:
        return self.apply(math.roundeven)

    def floor(self) -> Scalar:
        return self.apply(math.floor)

    def with_sign_of(self, other: Scalar) -> Scalar:
        """VMVX has no `copysign`, and lavapipe gets a mask of the sign bit wrong."""
        size = abs(self).bits
        return select(other.bits < 0, size + size.dtype.limits[0], size).cast(
            arith.bitcast, self.dtype
        )

    def clamp(self, low: Any, high: Any) -> Scalar:
        """NaN stays NaN."""
        return select(self < low, low, select(self > high, high, self))


def select(condition: Scalar, chosen: Any, other: Any) -> Scalar:
    typed = chosen if isinstance(chosen, Scalar) else other
    picked = arith.select(condition.value, typed.like(chosen).value, typed.like(other).value)
    return Scalar(picked, typed.dtype)


def fma(a: Scalar, b: Any, c: Any) -> Scalar:
    """`a * b + c`, rounded once."""
    return a.apply(math.fma, b, c)


def rounded_product(a: Scalar, b: Any) -> Scalar:
    """`a * b`, in a form that LLVM does not fuse with a later addition."""
    return fma(a, b, -0.0)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The coefficients start with the constant one."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total
