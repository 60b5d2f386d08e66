"""Chooses the block of a reduction's output that stays in registers while the reduction runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from knok_lab.schedule.cores import Core
from knok_lab.schedule.dots import OF_I16
from knok_lab.schedule.formulas import Formula
from knok_lab.schedule.indices import Loop
from knok_lab.schedule.tiles import (
    SHORT_FORMULA,
    Axis,
    Tiling,
    estimate_seconds,
    inner_loads,
    is_scattered,
    lanes_for,
    power_of_two,
    with_shares,
)

_NEAREST_CACHE_BYTES = 24_576
_FAR_ROW_BYTES, _FAR_MATRIX_BYTES, _FAR_PANELS_BYTES = 256, 2**20, 2**19
_PANEL_BYTES_AHEAD, _ROWS_AHEAD = 4096, 12  # how early a far load is asked for
_TERMS_FOR_TWO_BLOCKS, _TOLERATED_WASTE = 2**20, 0.04
_MOST_ROWS = 12
_ROWS_FOR_A_COLUMN = 3
_FEWEST_ROW_TILES = 4  # in a workgroup, so that a strip of the right operand is used again
_RUNNING_TOTALS = 4  # along rows at once: enough to hide an addition's delay
_FEW_COLUMNS, _TERMS_TO_SWAP = 16, 128  # each result is then stored on its own
_FEW_ROWS, _MANY_TERMS = 16, 2**20

# In turns of an FMA unit.
_BUSY_ACCUMULATORS = 8  # two units, each four cycles deep
_NEAR_LOAD, _FAR_LOAD = 2, 4.5  # of a vector, which may cross a cache line
_BESIDE_A_LOAD = 0.3  # what a load takes even when the multiply-adds hide it
_FAR_ROWS_FACTOR = 1.15  # for a block whose rows are not neighbours in memory
_FROM_MEMORY = 40
_DIVISION = 12  # to find one row's place in each of several loops


class _Block(NamedTuple):
    row_loops: tuple[Loop, ...]  # its rows count through these
    rows: int
    vectors: int  # in each row

    @property
    def all_rows(self) -> int:
        return math.prod(loop.length for loop in self.row_loops)


def _possible_blocks(sharing: list[Loop], widths: Sequence[int], free: int) -> Iterator[_Block]:
    singles = [(loop,) for loop in reversed(sharing)]
    several = [tuple(sharing[-count:]) for count in range(2, len(sharing) + 1)]
    for vectors in widths:
        yield _Block((), 1, vectors)
        for loops in singles + several:
            most = min(_MOST_ROWS, (free - vectors) // vectors, _Block(loops, 0, 0).all_rows)
            yield from (_Block(loops, rows, vectors) for rows in range(2, most + 1))


def _last_vectors(formula: Formula, lanes: int, vectors: int) -> int:
    """How many vectors a row's last block needs, if a narrower one repays its code. Or else 0."""
    needed = -(-formula.loops[-1].length // lanes)
    is_long = formula.size * formula.depth >= _TERMS_FOR_TWO_BLOCKS
    is_wasteful = -needed % vectors > _TOLERATED_WASTE * needed
    return needed % vectors if is_long and is_wasteful and needed > vectors else 0


def _turns(formula: Formula, lanes: int, itemsize: int, is_packed: bool, block: _Block) -> float:
    """What one step of the reduction takes, for each row of the output."""
    tiles = -(-formula.loops[-1].length // (block.vectors * lanes))
    last = block._replace(vectors=_last_vectors(formula, lanes, block.vectors) or block.vectors)
    usual, at_end = (_block_turns(formula, lanes, itemsize, is_packed, x) for x in (block, last))
    return ((tiles - 1) * usual + at_end) * -(-block.all_rows // block.rows) / block.all_rows


def _block_turns(
    formula: Formula, lanes: int, itemsize: int, is_packed: bool, block: _Block
) -> float:
    (row_loops, rows, vectors), columns = block, formula.loops[-1].length
    is_near = is_packed or formula.depth * vectors * lanes * itemsize <= _NEAREST_CACHE_BYTES
    loads = rows + vectors * (_NEAR_LOAD if is_near else _FAR_LOAD)
    step = max(rows * vectors, _BUSY_ACCUMULATORS, loads) + _BESIDE_A_LOAD * (rows + vectors) + 1
    step += rows * len(row_loops[1:]) * _DIVISION / formula.depth
    is_large = formula.depth * columns > _MANY_TERMS and not is_packed
    if is_large and formula.size < _FEW_ROWS * columns:
        step += _FROM_MEMORY  # each step begins a new row of an operand that no cache holds
    are_rows_far_apart = bool(row_loops) and row_loops[-1] != formula.loops[-2]
    return step * (_FAR_ROWS_FACTOR if are_rows_far_apart else 1)


def panel_width(formula: Formula, core: Core) -> int:
    """That of the squarest block. It ignores the rows, so that all sizes share packed weights."""
    vectors = core.registers // 8
    if formula.depth * vectors * core.vector_bytes > core.largest_panel:
        vectors = 2  # so that a panel stays in the cache
    return min(formula.loops[-1].length, lanes_for(formula, core) * vectors)


def _widths(formula: Formula, core: Core, lanes: int, is_packed: bool) -> list[int]:
    """How many vectors a row of the block may have."""
    columns = formula.loops[-1].length
    widths = list(range(1, min(_BUSY_ACCUMULATORS, -(-columns // lanes)) + 1))
    if is_packed:  # one panel, or several that divide the columns
        panel = panel_width(formula, core)
        fitting = (n for n in widths if formula.depth * n * core.vector_bytes <= core.largest_panel)
        whole = [n for n in fitting if n * lanes % panel == 0 == columns % (n * lanes)]
        return sorted({-(-panel // lanes), *whole})
    return widths


def _fetched_ahead(formula: Formula) -> Iterator[tuple[int, int]]:
    """The loads from matrices too large for a core's own caches, and how early to ask for each."""
    down, across = formula.reduced[-1], formula.loops[-1]
    for number, access in inner_loads(formula).items():
        itemsize = formula.terms[number].dtype.itemsize
        row_bytes = access.position.step(down) * itemsize
        is_in_runs = access.row is None and access.position.step(across) in (0, 1)
        is_far = row_bytes >= _FAR_ROW_BYTES and row_bytes * down.length > _FAR_MATRIX_BYTES
        if access.panels and formula.depth * across.length * itemsize > _FAR_PANELS_BYTES:
            yield number, _PANEL_BYTES_AHEAD // (access.panels[0] * itemsize)
        elif not access.panels and is_in_runs and is_far:
            yield number, _ROWS_AHEAD


def with_longer_rows(formula: Formula, core: Core) -> Formula:
    """`a.T @ b` with few columns, computed as `(b.T @ a).T`, so that `a` is read in vectors."""
    if len(formula.reductions) != 1 or len(formula.loops) < 2 or formula.depth < _TERMS_TO_SWAP:
        return formula
    (*outer, rows, columns), lanes = formula.loops, lanes_for(formula, core)
    lefts = [x for x in inner_loads(formula).values() if columns not in x.position.loops]
    rights = [x for x in inner_loads(formula).values() if rows not in x.position.loops]
    if len(lefts) != 1 or len(rights) != 1 or len(inner_loads(formula)) != 2:
        return formula
    is_narrow = columns.length < _FEW_COLUMNS and rows.length >= _BUSY_ACCUMULATORS * lanes
    is_transposed = lefts[0].is_plain and lefts[0].position.step(rows) == 1
    if not (is_narrow and is_transposed) or columns in formula.reduced:
        return formula
    return replace(formula, loops=(*outer, columns, rows))


def block_tiling(formula: Formula, core: Core, is_packed: bool = False) -> Tiling:
    if not formula.loops:
        return Tiling("blocks", None, 1, (), estimate_seconds(formula, None, 1))
    *outer, lane = formula.loops
    reduction = formula.terms[formula.reductions[0]]
    itemsize = reduction.dtype.itemsize
    lanes = min(lanes_for(formula, core), power_of_two(lane.length))
    widths = _widths(formula, core, lanes, is_packed)
    if reduction.op == "cumsum" and is_scattered(formula, formula.store, lane):
        lanes, widths = 1, [min(lane.length, _RUNNING_TOTALS)]
    # Rows are worth taking together where they all read the same vectors.
    vectors = [formula.dependence[n] for n in inner_loads(formula) if lane in formula.dependence[n]]
    sharing = [loop for loop in outer if not any(loop in loops for loops in vectors)]
    # One register holds a number of the left operand, and the others a product on its way.
    spare = 2 + (formula.terms[reduction.operands[0]].op == OF_I16.op)
    blocks = list(_possible_blocks(sharing, widths, core.registers - spare))
    if formula.cost(reduction.operands) > SHORT_FORMULA:  # each vector would repeat its code
        blocks = blocks[:1]
    block = min(blocks, key=lambda block: _turns(formula, lanes, itemsize, is_packed, block))
    seconds = estimate_seconds(formula, lane, lanes)

    # A loop that changes the vectors goes outermost, so that they stay in the cache.
    others = [loop for loop in outer if loop not in block.row_loops]
    axes, row = [Axis(loop) for loop in sorted(others, key=sharing.__contains__)], None
    if block.row_loops:
        row = block.row_loops[0] if len(block.row_loops) == 1 else Loop(-1, block.all_rows)
        rows = Axis(row, block.rows)
        fitting = core.largest_row_tile // (block.rows * formula.reduced[-1].length * itemsize)
        share = min(with_shares([*axes, rows], seconds)[-1].share, fitting)
        if is_packed and formula.depth * lane.length * itemsize > core.largest_row_tile:
            share = fitting  # each workgroup fetches its panels from afar
            # If fewer rows fit than a panel has columns, the panel stays and the rows pass by.
            if fitting * block.rows < (width := block.vectors * lanes):
                share = _ROWS_FOR_A_COLUMN * width // block.rows
        groups = -(-rows.tiles // max(share, _FEWEST_ROW_TILES))
        axes.append(rows._replace(share=-(-rows.tiles // groups)))
    axes.append(Axis(lane, min(lane.length, block.vectors * lanes)))
    parts = block.row_loops if len(block.row_loops) > 1 else ()
    tiling = Tiling("blocks", lane, lanes, with_shares(axes, seconds), seconds, row)
    fetched = tuple(_fetched_ahead(formula))
    last_vectors = _last_vectors(formula, lanes, block.vectors)
    return replace(tiling, row_parts=parts, last_vectors=last_vectors, fetched_ahead=fetched)
