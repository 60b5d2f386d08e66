"""Makes IREE's virtual machine compute numbers as they are written.

It would take `x * 0` for 0, `x >= x` for true, and `(x + c) - c` or `x * 3 // 3` for `x`.
"""

import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith

from knok_lab.worker.emit.editing import steps_in_loop_nests

# For each op, the makers of an operand that let the VM simplify it. A constant always does.
_UNDONE = {
    "arith.addf": ("arith.subf",),
    "arith.subf": ("arith.addf",),
    "arith.divf": ("arith.mulf",),
    **dict.fromkeys(("arith.mulf", "arith.remf", "arith.cmpf", "math.fma"), ()),
}


def _makers(op: Any) -> set[str]:
    return {x.owner.name for x in op.operands if isinstance(x, ir.OpResult)}


def _may_be_simplified(op: Any) -> bool:
    is_with_itself = op.name == "arith.cmpf" and op.operands[0] == op.operands[1]
    return is_with_itself or not _makers(op).isdisjoint(("arith.constant", *_UNDONE[op.name]))


def _hide_floats(op: Any) -> None:
    """If either operand is NaN, both become NaN."""
    a, b = op.operands[0], op.operands[1]
    has_nan = arith.cmpf(arith.CmpFPredicate.UNO, a, b)
    op.operands[0] = arith.select(has_nan, arith.constant(a.type, math.nan), a)
    op.operands[1] = arith.select(has_nan, arith.constant(b.type, -math.nan), b)


def _hide_dividend(op: Any) -> None:
    """If it is zero, it becomes zero."""
    a = op.operands[0]
    is_zero = arith.cmpi(arith.CmpIPredicate.ult, a, arith.constant(a.type, 1))
    op.operands[0] = arith.select(is_zero, arith.constant(a.type, 0), a)


def hide_operands(module: Any) -> None:
    """Passes operands through a choice that changes no result, and that the VM cannot see past."""
    for op in steps_in_loop_nests(module):
        with ir.InsertionPoint(op), op.location:
            if op.name in _UNDONE and _may_be_simplified(op):
                _hide_floats(op)
            elif op.name in ("arith.divsi", "arith.divui") and "arith.muli" in _makers(op):
                _hide_dividend(op)
