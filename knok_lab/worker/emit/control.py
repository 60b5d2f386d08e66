"""Loops, branches and calls as `scf.for`, `scf.if` and `func.call`.

Empty tensors never cross their borders. All others are fenced there, because IREE may remove the
border and then fuse what `fences.py` saw apart.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, func, hal, scf, tensor

from knok_lab.ir.types import TensorType
from knok_lab.worker.emit.tensors import Lowered, fenced, opaque, tensor_type

Body = Callable[[list[Lowered]], list[Lowered]]


def crossing(tensors: Iterable[Lowered]) -> list[Any]:
    return [fenced(x.stored()).value for x in tensors if x.type.size]


def placed_apart(x: Lowered) -> Lowered:
    """Keeps IREE from computing `x` straight into a larger tensor.

    To do that it reorders the function, and overlooks what loops and branches read.
    """
    return x if x.built is None else Lowered(x.type, opaque(x.built))


def settled(value: Any) -> Any:
    """The same tensor, once the device has finished it, as memory that IREE does not free early.

    Otherwise IREE queues all of a loop's steps at once, out of order, and can crash. It also frees
    what a branch passes on, while that is still in use under its old name.
    """
    encoding = ir.TypeAttr.get(value.type)
    view = hal.tensor_export(ir.Type.parse("!hal.buffer_view"), value, encoding, [])
    return hal.tensor_import(value.type, opaque(view), encoding, [])


def arrived(types: Iterable[TensorType], values: Iterable[Any]) -> list[Lowered]:
    given = iter(values)
    return [Lowered(type, next(given) if type.size else None, 0) for type in types]


def mlir_types(types: Iterable[TensorType]) -> list[Any]:
    return [tensor_type(type) for type in types if type.size]


def define(
    name: str, inputs: Sequence[TensorType], outputs: Sequence[TensorType], body: Body
) -> Any:
    op = func.FuncOp(name, (mlir_types(inputs), mlir_types(outputs)))
    with ir.InsertionPoint(block := op.add_entry_block()):
        func.return_([x.value for x in body(arrived(inputs, block.arguments)) if x.type.size])
    return op


def call(callee: Any, operands: Sequence[Lowered], types: Sequence[TensorType]) -> list[Lowered]:
    return list(map(fenced, arrived(types, func.CallOp(callee, crossing(operands)).results)))


def branch(
    condition: Lowered, types: Sequence[TensorType], sides: Sequence[Callable[[], list[Lowered]]]
) -> list[Lowered]:
    op = scf.IfOp(tensor.extract(crossing([condition])[0], []), mlir_types(types), has_else=True)
    for block, side in zip((op.then_block, op.else_block), sides, strict=True):
        with ir.InsertionPoint(block):
            scf.yield_(list(map(settled, crossing(side()))))
    return arrived(types, op.results)


def _row(whole: TensorType) -> tuple[list[int], list[int], list[int]]:
    """The offsets, sizes and strides of one item, with the first offset left to an operand."""
    rest = whole.shape[1:]
    return [ir.ShapedType.get_dynamic_size(), *[0] * len(rest)], [1, *rest], [1] * len(whole.shape)


def _item(sequence: Lowered, step: Any) -> Lowered:
    type = TensorType(sequence.type.dtype, sequence.type.shape[1:])
    if sequence.built is None:
        return Lowered(type, number=sequence.number)
    row = _row(sequence.type)
    return fenced(
        Lowered(type, tensor.extract_slice(tensor_type(type), sequence.built, [step], [], [], *row))
    )


def _with_item(stack: Lowered, item: Lowered, step: Any) -> Lowered:
    if stack.built is None:
        return stack
    # Otherwise IREE copies the whole stack at every step, in case something else reads it.
    unshared, row = opaque(stack.built), _row(stack.type)
    return Lowered(
        stack.type, tensor.insert_slice(*crossing([item]), unshared, [step], [], [], *row)
    )


def loop(
    carries: Sequence[Lowered],
    sequences: Sequence[Lowered],
    stacks: Sequence[TensorType],
    body: Body,
    length: int,
    reverse: bool,
) -> list[Lowered]:
    """`body` takes the carries and the items, and gives the carries and the items to stack."""
    types = [*(x.type for x in carries), *stacks]
    # Unlike two fills, two allocations are never merged into one.
    starts = crossing(carries) + [flow.tensor_alloca(type, []) for type in mlir_types(stacks)]
    zero, end, one = (arith.constant(ir.IndexType.get(), n) for n in (0, length, 1))
    op = scf.ForOp(zero, end, one, list(map(settled, starts)))
    with ir.InsertionPoint(op.body):
        step = op.induction_variable
        step = arith.subi(arith.subi(end, one), step) if reverse else step
        state = arrived(types, op.inner_iter_args)
        results = body([*state[: len(carries)], *(_item(x, step) for x in sequences)])
        pairs = zip(state[len(carries) :], results[len(carries) :], strict=True)
        filled = [_with_item(stack, item, step) for stack, item in pairs]
        ends = crossing(results[: len(carries)]) + [x.built for x in filled if x.type.size]
        scf.yield_(list(map(settled, ends)))
    return arrived(types, op.results)
