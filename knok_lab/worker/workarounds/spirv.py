"""Makes shaders compute what is written: floats in their order, and with no races."""

from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, gpu

from knok_lab.ir.errors import IreeFailure
from knok_lab.ir.types import DType
from knok_lab.worker.emit.scalars import Scalar, literal
from knok_lab.worker.emit.tensors import Lowered, each, opaque
from knok_lab.worker.inspect.schedules import loop_nest
from knok_lab.worker.inspect.walking import inside, within
from knok_lab.worker.workarounds.kernels import kernels

_ARITHMETIC = ("spirv.FAdd", "spirv.FSub", "spirv.FMul", "spirv.FDiv", "spirv.GL.Fma")


def forbid_reordering(module: Any) -> None:
    """Decorates float arithmetic with `NoContraction`, which is GLSL's `precise`.

    Without it a driver takes `x * 0` and `x - x` for 0, and `(x + c) - c` for `x`.
    """
    for op in within(module.operation):
        if op.name in _ARITHMETIC:
            op.attributes["no_contraction"] = ir.UnitAttr.get()


def allow_wrapping(module: Any) -> None:
    """MLIR promises that an index such as `i + -1` does not wrap as an unsigned number.

    It does, so a driver may load from anywhere. On NVIDIA's, such a load gave zeros.
    """
    for op in within(module.operation):
        if "no_unsigned_wrap" in op.attributes:
            del op.attributes["no_unsigned_wrap"]


def _is_in_loop_order(nest: Any, place: int) -> bool:
    """Whether each turn of the loops touches the element of that operand at its own index."""
    lengths, reads = loop_nest(nest)
    return reads[place] == list(range(len(lengths)))


def require_no_races(module: Any) -> None:
    """Two loop nests in a shader hand values on in shared memory, with no barrier between them.

    That is safe only if each thread reads just what it wrote.
    """
    for kernel in kernels(module.operation):
        if "BaseDistribute" not in str(kernel.attributes["translation_info"]):
            continue
        nests = [op for op in inside(kernel) if op.name == "linalg.generic"]
        written = {x: (op, x.result_number - len(op.results)) for op in nests for x in op.results}
        for reader in nests:
            for place, x in enumerate(reader.operands):
                if x in written and not (
                    _is_in_loop_order(*written[x]) and _is_in_loop_order(reader, place)
                ):
                    raise IreeFailure(f"{written[x][0].location}: error: a shader's threads race")


def hidden_zero(zero: float, dtype: DType) -> Scalar:
    """In a kernel, 0.0 or -0.0 from the workgroup's place along an axis that the grid lacks.

    Lavapipe folds `x * 0`, `0 / x` and `x + 0` whatever their decorations.
    """
    bits = literal(zero, dtype).bits
    place = arith.index_castui(bits.value.type, gpu.block_id("z"))
    return (bits + Scalar(place, bits.dtype)).cast(arith.bitcast, dtype)


def with_hidden_zero(x: Lowered) -> Lowered:
    """`x`, except that a constant 0.0 becomes a number that is handed over at run time."""
    dtype = x.type.dtype
    if x.built is not None or dtype.kind != "float" or x.number != 0:
        return x
    zero = Scalar(opaque(literal(x.number, dtype).value), dtype)
    return each(x.type, [], lambda: zero)
