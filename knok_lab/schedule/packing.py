"""Copies a product's right operand into panels, in the order in which the product reads it."""

import math
from dataclasses import replace

from knok_lab.ir.nodes import Value
from knok_lab.ir.types import TensorType, i64
from knok_lab.schedule.formulas import Access, Formula, Term
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.indices import Index, Loop, row_major
from knok_lab.schedule.tiles import (
    Registers,
    Tiling,
    block_tiling,
    estimate_seconds,
    inner_loads,
    is_scattered,
)

_FEWEST_USES_OF_SCATTERED = 6
_FEWEST_USES = 16
_LARGEST_UNPACKED_BYTES = 2**18  # a matrix this small stays in the cache however it is read
_NEAR_ROW_BYTES = 256  # rows this close together are as good as a panel


def _repays_packing(formula: Formula, tiling: Tiling, number: int) -> bool:
    access = formula.loads[number]
    uses = formula.size // math.prod(x.length for x in access.position.loops & set(formula.loops))
    if is_scattered(formula, access, tiling.lane):
        return uses >= _FEWEST_USES_OF_SCATTERED
    row_bytes = (
        abs(access.position.step(formula.reduced[-1])) * formula.terms[number].dtype.itemsize
    )
    is_large = row_bytes > _NEAR_ROW_BYTES and row_bytes * formula.depth > _LARGEST_UNPACKED_BYTES
    return is_large and uses >= _FEWEST_USES


def pack(
    fused: Fused, registers: Registers, wanted: bool | None
) -> tuple[Fused, Fused, Tiling] | None:
    """The kernel that packs, the product that reads the panels, and the tiling that they fit.

    If `wanted` is None, the cost model decides.
    """
    formula = fused.formula
    if wanted is False or len(formula.reductions) != 1 or formula.reduced[-1] in formula.loops:
        return None
    tiling = block_tiling(formula, registers)
    lane, loads = tiling.lane, inner_loads(formula)
    vectors = [number for number in loads if lane in formula.dependence[number]]
    if lane is None or tiling.row is None or len(vectors) != 1 or len(loads) > 2:
        return None
    (number,), width = vectors, tiling.tile(lane)
    source, dtype = loads[number], formula.terms[number].dtype
    if source.row is not None or not (wanted or _repays_packing(formula, tiling, number)):
        return None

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
    product_node = fused.origins[formula.reductions[0]]
    assert product_node is not None
    matrix = fused.inputs[source.buffer - 1]
    packing = Fused(copy, packed, (matrix,), (product_node,) * len(terms), (product_node,), True)

    steps = tuple((lane if loop == column else loop, n) for loop, n in place.without(panel).steps)
    from_panels = Access(len(fused.inputs) + 1, Index(steps), panel_size=place.step(panel))
    new_terms = list(formula.terms)
    new_terms[number] = Term("load", dtype, (), from_panels)
    product = replace(formula, terms=tuple(new_terms))
    tiling = replace(tiling, seconds=estimate_seconds(product, lane, tiling.lanes))
    return packing, replace(fused, formula=product, inputs=(*fused.inputs, packed)), tiling
