"""Makes a GPU's driver compute floats as they are written."""

from typing import Any

from iree.compiler import ir

from knok_lab.lowering.scalars import Scalar, literal
from knok_lab.lowering.tensors import Lowered, each, opaque
from knok_lab.lowering.walking import within

_ARITHMETIC = ("spirv.FAdd", "spirv.FSub", "spirv.FMul", "spirv.FDiv", "spirv.GL.Fma")


def forbid_reordering(module: Any) -> None:
    """Decorates float arithmetic with `NoContraction`, which is GLSL's `precise`.

    Without it a driver takes `x * 0` and `x - x` for 0, and `(x + c) - c` for `x`.
    """
    for op in within(module.operation):
        if op.name in _ARITHMETIC:
            op.attributes["no_contraction"] = ir.UnitAttr.get()


def with_hidden_zero(x: Lowered) -> Lowered:
    """`x`, except that a constant 0.0 becomes a number that is handed over at run time.

    Lavapipe folds `x * 0`, `0 / x` and `x + 0` whatever their decorations.
    """
    dtype = x.type.dtype
    if x.built is not None or dtype.kind != "float" or x.number != 0:
        return x
    zero = Scalar(opaque(literal(x.number, dtype).value), dtype)
    return each(x.type, [], lambda: zero)
