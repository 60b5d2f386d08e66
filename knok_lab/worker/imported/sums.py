"""Keeps the digits of long and 16-bit sums in imported MLIR, and the order of its products."""

import math
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from knok_lab.ir.types import DType, TensorType, f32, f64
from knok_lab.primitives.linear import LONGEST_PLAIN_PRODUCT
from knok_lab.primitives.reductions import LONGEST_PLAIN_SUM
from knok_lab.worker.emit.editing import as_lowered, replace_op
from knok_lab.worker.emit.elements import convert
from knok_lab.worker.emit.rules import TENSOR_RULES
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.tensors import Lowered, each
from knok_lab.worker.inspect.schedules import loop_nest
from knok_lab.worker.inspect.walking import inside


def _converted(x: Lowered, dtype: DType) -> Lowered:
    return each(TensorType(dtype, x.type.shape), [(x, range(x.rank))], lambda e: convert(e, dtype))


def _wider_type(dtype: DType, wants_f64: bool) -> DType | None:
    wide = f64 if wants_f64 else f32
    return wide if wide.itemsize > dtype.itemsize else None


def _combined_term(op: Any, combiner: str) -> Any:
    """What the body combines with its running total, if that is all that it does with the total."""
    *steps, end = inside(op)
    total = op.regions[0].blocks[0].arguments[len(op.operands) - 1]
    last = steps[-1] if steps else None
    if not last or last.name != combiner or end.operands[0] != last.results[0]:
        return None
    others = [x for x in last.operands if x != total]
    return others[0] if len(others) == 1 and len(list(total.uses)) == 1 else None


def _is_product(term: Any) -> bool:
    return getattr(term.owner, "name", "") == "arith.mulf"


def _add_in(op: Any, start: Lowered, term: Any, reduced: list[int], wide: DType) -> Any:
    """A copy of the loop nest whose total has the type `wide`, and is then rounded once."""
    maps = [item.value for item in linalg.get_indexing_maps(op)]
    kinds = ["reduction" if loop in reduced else "parallel" for loop in range(maps[0].n_dims)]
    wide_start = _converted(start, wide)
    nest = linalg.GenericOp_(list(op.operands)[:-1], [wide_start.value], maps, kinds)
    block = nest.regions[0].blocks[0]
    copies = dict(zip(op.regions[0].blocks[0].arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        for step in list(inside(op))[:-2]:
            copy = step.clone()
            for place, operand in enumerate(step.operands):
                copy.operands[place] = copies.get(operand, operand)
            copies.update(zip(step.results, copy.results, strict=True))
        factors = list(term.owner.operands) if _is_product(term) else [term]
        first, *others = (
            convert(Scalar(copies.get(x, x), start.type.dtype), wide) for x in factors
        )
        total = Scalar(block.arguments[len(op.operands) - 1], wide)
        linalg.yield_([(total + math.prod(others, start=first)).value])
    return _converted(Lowered(wide_start.type, nest.results[0]), start.type.dtype).value


def _multiply_in_order(start: Lowered, x: Lowered, reduced: list[int]) -> Any:
    working = start.type.dtype.working
    type = TensorType(working, start.type.shape)
    product = TENSOR_RULES["prod"](type, _converted(x, working), tuple(reduced))
    reads = [(start, range(start.rank)), (product, range(start.rank))]
    return each(start.type, reads, lambda a, b: convert(convert(a, working) * b, a.dtype)).value


def widen_running_sum(op: Any, has_f64: bool) -> None:
    """Replaces an `iree_linalg_ext.scan`, if it is a `cumsum` that would lose digits."""
    x, steps = as_lowered(op.operands[0]), [step.name for step in inside(op)][:-1]
    is_cumsum = steps == ["arith.addf"] and op.attributes["inclusive"].value
    if x and is_cumsum and not list(op.results[1].uses):
        axis = op.attributes["dimension"].value
        if wide := _wider_type(x.type.dtype, has_f64 and x.type.shape[axis] > LONGEST_PLAIN_SUM):
            with ir.InsertionPoint(op), op.location:
                terms = _converted(x, wide)
                totals = TENSOR_RULES["cumsum"](terms.type, terms, axis)
                replace_op(op, _converted(totals, x.type.dtype).value)


def keep_digits(op: Any, has_f64: bool) -> None:
    """Replaces a linalg op, if it is such a sum or product and its author has not tiled it."""
    start = as_lowered(op.operands[len(op.operands) - 1]) if len(op.results) == 1 else None
    if not start or start.type.dtype.kind != "float" or "lowering_config" in op.attributes:
        return
    lengths, reads = loop_nest(op)
    reduced = [loop for loop in range(len(lengths)) if loop not in reads[-1]]
    if not reduced or None in reads[-1]:
        return
    with ir.InsertionPoint(op), op.location:
        if (term := _combined_term(op, "arith.addf")) is not None:
            longest = LONGEST_PLAIN_PRODUCT if _is_product(term) else LONGEST_PLAIN_SUM
            is_long = math.prod(lengths[loop] for loop in reduced) > longest
            if wide := _wider_type(start.type.dtype, is_long and has_f64):
                replace_op(op, _add_in(op, start, term, reduced, wide))
        elif isinstance(_combined_term(op, "arith.mulf"), ir.BlockArgument):
            x = as_lowered(op.operands[0])
            if (
                x
                and len(op.operands) == 2
                and [loop for loop in reads[0] if loop not in reduced] == reads[-1]
            ):
                axes = [axis for axis, loop in enumerate(reads[0]) if loop in reduced]
                replace_op(op, _multiply_in_order(start, x, axes))
