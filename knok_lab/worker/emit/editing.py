"""Changes to a module that already exists."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import iree_tensor_ext

from knok_lab.ir.types import DTYPES, DType, TensorType, boolean
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.tensors import Lowered
from knok_lab.worker.inspect.walking import within

# It takes the result's element type and the operands, and gives None to leave the op as it is.
ScalarRule = Callable[..., Scalar | None]


def dtype_of(type: Any) -> DType | None:
    """Of a number or of a vector's lanes. None for an index, or one that the language lacks."""
    type = type.element_type if isinstance(type, ir.VectorType) else type
    return boolean if str(type) == "i1" else DTYPES.get(str(type))


def as_lowered(value: Any) -> Lowered | None:
    """None unless it is a tensor of fixed size, of one of the language's element types."""
    type = value.type
    if not isinstance(type, ir.RankedTensorType) or not type.has_static_shape:
        return None
    dtype = dtype_of(type.element_type)
    return Lowered(TensorType(dtype, tuple(type.shape)), value) if dtype else None


def is_structured(op: Any) -> bool:
    """Whether it is a loop nest over tensors, with a body that computes single elements."""
    return bool(op.name.startswith(("linalg.", "iree_linalg_ext.")) and len(op.regions))


def steps_in_loop_nests(module: Any) -> Iterator[Any]:
    for nest in [op for op in within(module.operation) if is_structured(op)]:
        yield from list(within(nest))


def replace_op(op: Any, value: Any) -> None:
    op.results[0].replace_all_uses_with(value)
    op.erase()


def replace_scalar_ops(ops: Iterable[Any], rules: Mapping[str, ScalarRule]) -> None:
    """Applies each rule to the ops of its name. What a rule makes is left alone."""
    for op in [op for op in ops if op.name in rules]:
        dtype = dtype_of(op.results[0].type)
        operands = [Scalar(x, kind) for x in op.operands if (kind := dtype_of(x.type))]
        if dtype and len(operands) == len(op.operands):
            with ir.InsertionPoint(op), op.location:
                new = rules[op.name](dtype, *operands)
            if new is not None:
                replace_op(op, new.value)


def fence(value: Any) -> None:
    """From here on IREE will not fuse what makes `value` with what reads it."""
    if isinstance(value, ir.OpResult) and as_lowered(value):
        maker = value.owner.operation
        if maker.name != iree_tensor_ext.ComputeBarrierStartOp.OPERATION_NAME:
            with ir.InsertionPoint.after(maker), maker.location:
                barrier = iree_tensor_ext.ComputeBarrierStartOp(value.type, value, [])
            value.replace_all_uses_except(barrier.result, barrier.operation)
