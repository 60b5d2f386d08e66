"""The optimizer's rules. Each holds for NaN, for infinity and for the sign of zero."""

import math

import numpy as np

from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import RangeError
from knok_lab.ir.types import Array, TensorType
from knok_lab.language.operands import cast, constant, reshaped, transposed
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.evaluator import apply_primitive

_REARRANGEMENTS = ("reshape", "broadcast", "transpose", "reverse", "slice", "windows")


def known_array(x: Tensor) -> Array | None:
    """The values of a constant, a captured array, or a broadcast of one."""
    if x.node is None or x.op not in ("constant", "captured", "broadcast"):
        return None
    if x.op == "broadcast" and x.operands[0].op != "captured":
        return None
    return apply_primitive(x.node, [operand.attributes["data"].array for operand in x.operands])


def held(array: Array, like: Tensor) -> Tensor:
    """A new captured array, in the element type of `like`."""
    data = Captured(aligned_copy(array.astype(like.dtype.dtype, copy=False)))
    return bind("captured", data=data, type=TensorType(like.dtype, array.shape))


def fold_constants(x: Tensor) -> Tensor | None:
    """Compute now what depends on no parameter, unless that would make it larger."""
    if x.node is None or not x.operands or x.op not in PRIMITIVES:
        return None
    if any(operand.op not in ("constant", "captured", "broadcast") for operand in x.operands):
        return None
    numbers = [operand.number for operand in x.operands]
    if None not in numbers and x.op in _REARRANGEMENTS:
        return constant(numbers[0], x.dtype, x.shape)
    if x.op in ("reshape", "transpose") and x.operands[0].op == "captured" and x.size:
        node, data = x.node, x.operands[0].attributes["data"]
        view = data.rearranged(lambda array: apply_primitive(node, [array]))
        return bind("captured", data=view, type=x.type)
    try:
        with np.errstate(all="ignore"):
            if None not in numbers and PRIMITIVES[x.op].family == "elementwise":
                pairs = zip(numbers, x.operands, strict=True)
                elements = [np.array(number, operand.dtype.dtype) for number, operand in pairs]
                return constant(apply_primitive(x.node, elements).item(), x.dtype, x.shape)
            stored = sum(operand.size for operand in x.operands if operand.op == "captured")
            arrays = [array for o in x.operands if (array := known_array(o)) is not None]
            if len(arrays) < len(x.operands) or not 0 < x.size <= stored or x.op == "broadcast":
                return None
            result = apply_primitive(x.node, arrays)
    except RangeError:  # it is reported when the graph runs
        return None
    return held(result, x)


def _is_neutral(x: Tensor, op: str) -> bool:
    """Whether `a op x` is `a` for every `a`. Adding +0.0 is not: it turns -0.0 into +0.0."""
    if op in ("multiply", "divide", "power"):
        return bool(x.number == 1)
    if op in ("add", "subtract") and x.number == 0:
        return x.dtype.kind == "int" or (math.copysign(1, x.number) < 0) == (op == "add")
    return False


def remove_identity(x: Tensor) -> Tensor | None:
    """`a * 1`, `a / 1`, `a - 0`, `a ** 1`, `-(-a)` and the like are `a`."""
    match x.op, x.operands:
        case op, (a, b) if _is_neutral(b, op):
            return a
        case ("add" | "multiply") as op, (a, b) if _is_neutral(a, op):
            return b
        case ("negative" | "invert") as op, (a,) if a.op == op:
            return a.operands[0]
        case "abs" | "floor" | "ceil" | "rint", (a,) if a.op == x.op:
            return a
        case "maximum" | "minimum" | "bitwise_and" | "bitwise_or", (a, b) if a is b:
            return a
        case "select", (condition, a, b) if a is b or condition.number is not None:
            return b if condition.number is False else a
    return None


def cancel_integers(x: Tensor) -> Tensor | None:
    """`a - a` and `a * 0` are 0 for integers. For floats they can be NaN."""
    match x.op, x.operands:
        case "subtract", (a, b) if a is b and x.dtype.kind == "int":
            return constant(0, x.dtype, x.shape)
        case "multiply", (a, b) if 0 in (a.number, b.number) and x.dtype.kind == "int":
            return constant(0, x.dtype, x.shape)
    return None


def merge_conversions(x: Tensor) -> Tensor | None:
    """A detour through a wider type changes nothing."""
    if x.op != "convert" or x.operands[0].op != "convert":
        return None
    detour, source = x.operands[0].dtype, x.operands[0].operands[0]
    return cast(source, x.dtype) if detour.holds(source.dtype) else None


def merge_transposes(x: Tensor) -> Tensor | None:
    """Two transposes are one, or none."""
    if x.op != "transpose" or x.operands[0].op != "transpose":
        return None
    inner = x.operands[0]
    return transposed(
        inner.operands[0], (inner.attributes["axes"][a] for a in x.attributes["axes"])
    )


def merge_reshapes(x: Tensor) -> Tensor | None:
    """Two reshapes are one, or none. A transpose that moves only axes of size 1 is a reshape."""
    if x.op == "reshape" and x.operands[0].op == "reshape":
        return reshaped(x.operands[0].operands[0], x.shape)
    if x.op == "transpose":
        moved = [axis for axis in x.attributes["axes"] if x.operands[0].shape[axis] != 1]
        return reshaped(x.operands[0], x.shape) if moved == sorted(moved) else None
    return None
