"""Arithmetic on MLIR's numbers, or on vectors of them, written with Python's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, math, scf, vector

from knok_lab.ir.types import DType, boolean, i32, i64


def element_type(dtype: DType) -> Any:
    if dtype.kind != "float":
        return ir.IntegerType.get_signless(1 if dtype is boolean else 8 * dtype.itemsize)
    floats = {"f16": ir.F16Type, "bf16": ir.BF16Type, "f32": ir.F32Type, "f64": ir.F64Type}
    return floats[dtype.name].get()


def in_lanes(element: Any, lanes: int) -> Any:
    return element if lanes == 1 else ir.VectorType.get([lanes], element)


def literal(number: Any, dtype: DType, lanes: int = 1) -> Scalar:
    type = element_type(dtype)
    if dtype.kind == "float":
        attribute = ir.FloatAttr.get(type, float(number))
    elif dtype is boolean:
        attribute = ir.BoolAttr.get(bool(number))
    else:
        half = 1 << (type.width - 1)  # MLIR's integers have no sign, and are given as signed
        attribute = ir.IntegerAttr.get(type, (int(number) + half) % (2 * half) - half)
    if lanes > 1:
        attribute = ir.DenseElementsAttr.get_splat(type := in_lanes(type, lanes), attribute)
    return Scalar(arith.constant(type, attribute), dtype)


def _alike(*operands: Scalar) -> list[Any]:
    lanes = max(x.lanes for x in operands)
    return [x.spread(lanes).value for x in operands]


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
        operands = _alike(self, self.like(other))
        if self.is_float:
            return Scalar(arith.cmpf(arith.CmpFPredicate[on_floats], *operands), boolean)
        predicate = arith.CmpIPredicate[signed if self.has_sign else unsigned]
        return Scalar(arith.cmpi(predicate, *operands), boolean)

    return compare


@dataclass(frozen=True, eq=False)
class Scalar:
    """One number, or one in each lane of a vector. Beside a vector, one number fills its lanes."""

    value: Any
    dtype: DType

    @cached_property
    def lanes(self) -> int:
        type = self.value.type
        return int(type.shape[0]) if isinstance(type, ir.VectorType) else 1

    def spread(self, lanes: int) -> Scalar:
        if self.lanes == lanes:
            return self
        return Scalar(vector.broadcast(in_lanes(self.value.type, lanes), self.value), self.dtype)

    def lane(self, number: int) -> Scalar:
        if self.lanes == 1:
            return self
        return Scalar(vector.extract(self.value, [], [number]), self.dtype)

    @property
    def has_sign(self) -> bool:
        return self.dtype is not boolean and not self.dtype.is_unsigned

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "float"

    def like(self, other: Any) -> Scalar:
        return other if isinstance(other, Scalar) else literal(other, self.dtype, self.lanes)

    def apply(self, builder: Any, *others: Any) -> Scalar:
        return Scalar(builder(*_alike(self, *map(self.like, others))), self.dtype)

    def cast(self, builder: Any, dtype: DType) -> Scalar:
        return Scalar(builder(in_lanes(element_type(dtype), self.lanes), self.value), dtype)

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
    picked = arith.select(*_alike(condition, typed.like(chosen), typed.like(other)))
    return Scalar(picked, typed.dtype)


def either(
    condition: Any, chosen: Callable[[], Scalar], other: Callable[[], Scalar], like: Scalar
) -> Scalar:
    """As `select`, but only one side is computed. Both have the type of `like`."""
    branch = scf.IfOp(condition, [like.value.type], has_else=True)
    for block, make in ((branch.then_block, chosen), (branch.else_block, other)):
        with ir.InsertionPoint(block):
            scf.yield_([make().value])
    return Scalar(branch.results[0], like.dtype)


def joined(numbers: Sequence[Scalar]) -> Scalar:
    """A vector with one of these in each lane."""
    if len(numbers) == 1:
        return numbers[0]
    type = in_lanes(numbers[0].value.type, len(numbers))
    return Scalar(vector.from_elements(type, [x.value for x in numbers]), numbers[0].dtype)


def lane_by_lane(function: Callable[..., Scalar], *operands: Scalar) -> Scalar:
    """For a function that only takes single numbers."""
    lanes = range(max(x.lanes for x in operands))
    return joined([function(*(x.lane(lane) for x in operands)) for lane in lanes])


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
