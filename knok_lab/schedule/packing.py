"""Copies a product's operands into the order in which it reads them."""

import math
from collections.abc import Container
from dataclasses import replace

from knok_lab.ir.nodes import Value
from knok_lab.ir.types import TensorType, i64
from knok_lab.schedule.blocks import panel_width
from knok_lab.schedule.cores import Core
from knok_lab.schedule.formulas import Access, Formula, Term
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.indices import Index, Loop, row_major
from knok_lab.schedule.reasons import Reason
from knok_lab.schedule.tiles import inner_loads, is_scattered

_FEWEST_USES_OF_SCATTERED = 6
_FEWEST_USES = 16
_USES_TO_REPAY_ALIGNING = 96  # in a panel, no vector lies across two cache lines
_TERMS_TO_REPAY_A_LAUNCH = 2**22
_NEAREST_CACHE_BYTES = 2**15
_LARGEST_UNPACKED_BYTES = 2**18  # a matrix this small stays in the second cache as it is
_LARGEST_UNPACKED_WEIGHT_BYTES = 2**15
_FEWEST_TERMS_TO_TURN, _FEWEST_COLUMNS_TO_TURN = 128, 256
_CROWDING_BYTES = 2048  # lines a multiple of this apart compete for a few places in the cache
_NEAR_ROW_BYTES = 128  # rows this close together are as good as a panel


def _uses(formula: Formula, access: Access) -> int:
    """How often each element is read."""
    return formula.size // math.prod(x.length for x in access.position.loops & set(formula.loops))


def _repays_packing(formula: Formula, number: int, is_weight: bool) -> bool:
    """A weight is packed only once, so the copy costs nothing but memory."""
    access, itemsize = formula.loads[number], formula.terms[number].dtype.itemsize
    if is_scattered(formula, access, formula.loops[-1]):
        return _uses(formula, access) >= _FEWEST_USES_OF_SCATTERED
    row_bytes = abs(access.position.step(formula.reduced[-1])) * itemsize
    if is_weight:
        is_wide = formula.loops[-1].length * itemsize > _NEAR_ROW_BYTES
        return is_wide and row_bytes * formula.depth > _LARGEST_UNPACKED_WEIGHT_BYTES
    if row_bytes <= _NEAR_ROW_BYTES or row_bytes * formula.depth <= _NEAREST_CACHE_BYTES:
        return False
    if row_bytes * formula.depth > _LARGEST_UNPACKED_BYTES:
        return _uses(formula, access) >= _FEWEST_USES
    is_long = formula.size * formula.depth >= _TERMS_TO_REPAY_A_LAUNCH
    return is_long and _uses(formula, access) >= _USES_TO_REPAY_ALIGNING


def _load_to_pack(fused: Fused, wanted: bool | None, weights: Container[Value]) -> int | None:
    """The term that reads a product's vectors, if their matrix should be packed."""
    formula = fused.formula
    is_one_sum = len(formula.reductions) == 1 and formula.reduced[-1] not in formula.loops
    if wanted is False or not (is_one_sum and formula.loops):
        return None
    loads = inner_loads(formula)
    vectors = [number for number in loads if formula.loops[-1] in formula.dependence[number]]
    if len(vectors) != 1 or len(loads) > 2 or not loads[vectors[0]].is_plain:
        return None
    access = loads[vectors[0]]
    is_weight = fused.inputs[access.buffer - 1] in weights and len(loads) == 2
    if _uses(formula, access) == 1 and not is_weight:
        return None
    return vectors[0] if wanted or _repays_packing(formula, vectors[0], is_weight) else None


def pack(
    fused: Fused, core: Core, wanted: bool | None, weights: Container[Value]
) -> tuple[Fused, Fused] | None:
    """The kernel that packs, and the product that reads the panels.

    If `wanted` is None, the cost model decides.
    """
    if (number := _load_to_pack(fused, wanted, weights)) is None:
        return None
    formula = fused.formula
    lane, width = formula.loops[-1], panel_width(formula, core)
    source, dtype = formula.loads[number], formula.terms[number].dtype
    batch = [loop for loop in formula.loops[:-1] if loop in source.position.loops]
    depth = [loop for loop in formula.reduced if loop in source.position.loops]
    panel, column = Loop(-1, -(-lane.length // width)), Loop(lane.number, width)
    loops = [loop for loop in (*batch, panel, *depth, column) if loop.length > 1]
    packed = Value(TensorType(dtype, tuple(loop.length for loop in loops)))
    place = row_major(loops)

    # The last panel moves back to end with the matrix, as the product's last tile does.
    first_column = Index(((panel, width),) if panel.length > 1 else ())
    steps = tuple((column if loop == lane else loop, n) for loop, n in source.position.steps)
    read = Access(1, Index(steps, source.position.offset), 2, source.position.step(lane))
    terms = (
        Term("position", i64, (), first_column),
        Term("constant", i64, (), lane.length - width),
        Term("minimum", i64, (0, 1)),
        Term("load", dtype, (2,), read),
    )
    # The copy goes through the matrix in the order of its memory.
    if not is_scattered(formula, source, lane):
        loops = [loop for loop in (*batch, *depth, panel, column) if loop.length > 1]
    copy = Formula(tuple(loops), (), terms, 3, Access(0, place)).with_merged_loops()

    steps = tuple((lane if loop == column else loop, n) for loop, n in place.without(panel).steps)
    from_panels = Access(0, Index(steps), panels=(width, place.step(panel)))
    return _reading_a_copy(fused, number, copy, packed, from_panels, Reason.PACKED)


def turn_left_operand(fused: Fused) -> tuple[Fused, Fused] | None:
    """For `a.T @ b`: a kernel that stores the transpose, and the product that reads that.

    Read in place, each term of a long sum would take a cache line of its own.
    """
    formula, loads = fused.formula, inner_loads(fused.formula)
    if len(formula.reductions) != 1 or len(formula.reduced) != 1 or len(formula.loops) < 2:
        return None
    (depth,), (*outer, lane) = formula.reduced, formula.loops
    lefts = [number for number in loads if lane not in formula.dependence[number]]
    if depth == lane or len(loads) != 2 or len(lefts) != 1 or depth.length < _FEWEST_TERMS_TO_TURN:
        return None
    source, dtype = loads[lefts[0]], formula.terms[lefts[0]].dtype
    row_bytes = source.position.step(depth) * dtype.itemsize
    is_crowded = row_bytes % _CROWDING_BYTES == 0
    fewest_columns = _FEWEST_COLUMNS_TO_TURN // (8 if is_crowded else 1)
    is_repaid = row_bytes > _NEAR_ROW_BYTES and lane.length >= fewest_columns
    if not source.is_plain or source.position.step(outer[-1]) != 1 or not is_repaid:
        return None
    loops = (*(loop for loop in outer if loop in source.position.loops), depth)
    turned, place = Value(TensorType(dtype, tuple(x.length for x in loops))), row_major(loops)
    read = Term("load", dtype, (), source._replace(buffer=1))
    copy = Formula(loops, (), (read,), 0, Access(0, place))
    return _reading_a_copy(fused, lefts[0], copy, turned, Access(0, place), Reason.TURNED)


def _reading_a_copy(
    fused: Fused, load: int, copy: Formula, target: Value, access: Access, reason: Reason
) -> tuple[Fused, Fused]:
    """A kernel that makes `target`, and the product with that `load` changed to read it."""
    formula, terms = fused.formula, list(fused.formula.terms)
    node, matrix = (
        fused.origins[formula.reductions[0]],
        fused.inputs[formula.loads[load].buffer - 1],
    )
    assert node is not None
    copying = Fused(copy, target, (matrix,), (node,) * len(copy.terms), (node,), reason)
    terms[load] = terms[load]._replace(detail=access._replace(buffer=len(fused.inputs) + 1))
    product = replace(formula, terms=tuple(terms))
    return copying, replace(fused, formula=product, inputs=(*fused.inputs, target))
