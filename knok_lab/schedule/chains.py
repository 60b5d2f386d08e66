"""Finds kernels that can run one after another on a few rows at a time.

What passes between them then never leaves the cache. In attention, that is the scores.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from knok_lab.ir.nodes import Value
from knok_lab.ir.types import TensorType, i64
from knok_lab.schedule.cores import Core
from knok_lab.schedule.formulas import Access, Formula, Term
from knok_lab.schedule.fusion import Item
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.indices import Index, Loop, row_major
from knok_lab.schedule.parts import ASSEMBLE
from knok_lab.schedule.plan import Grid
from knok_lab.schedule.reasons import Reason

_SMALLEST_PASSED_BYTES = 2**17  # less than this stays in the cache anyway
_FEWEST_ROWS, _MOST_ROWS, _BLOCK_ROWS = 24, 96, 6  # in a tile; a product takes six at a time
_PASSED_FOR_A_WEIGHT = 4
_ENOUGH_TILES = 32
_TERMS_FOR_A_THREAD = 2**22


def _is_by_rows(item: Item) -> bool:
    """Whether its last loop runs along a row of its result, and the others count the rows."""
    if not item.is_one_pass or any(node.op == ASSEMBLE for node in item.kernels[0].nodes):
        return False
    formula = item.kernels[0].formula
    rows = frozenset(formula.loops[:-1])
    gathers = (access for access in formula.loads.values() if access.row is not None)
    return bool(rows) and not any(access.position.loops & rows for access in gathers)


def _reads_own_row(reader: Fused, maker: Fused) -> bool:
    """Whether each row of the reader's result needs only that row of the maker's."""
    rows, length = reader.formula.loops[:-1], maker.formula.loops[-1].length
    starts = row_major([*rows, Loop(-1, length)])
    buffer = reader.inputs.index(maker.target) + 1
    for access in (access for access in reader.formula.loads.values() if access.buffer == buffer):
        within = access.position.without(*rows)
        is_aligned = all(access.position.step(row) == starts.step(row) for row in rows)
        if not is_aligned or access.row is not None or within.least < 0 or within.most >= length:
            return False
    return reader.formula.size // reader.formula.loops[-1].length * length == maker.formula.size


def _row_counts(chain: Sequence[Fused]) -> tuple[int, ...] | None:
    """Lengths into which the loops over every kernel's rows can be split."""
    cuts = {1}
    for fused in chain:
        lengths = [loop.length for loop in fused.formula.loops[:-1]]
        cuts.update(math.prod(lengths[place:]) for place in range(len(lengths)))
    pairs = list(zip(sorted(cuts)[1:], sorted(cuts), strict=False))
    return None if any(a % b for a, b in pairs) else tuple(a // b for a, b in reversed(pairs))


def grid_for(chain: Sequence[Fused], core: Core) -> Grid | None:
    """None if tiles would save nothing, or would be too few to keep many cores busy."""
    passed = [fused.target.type.nbytes for fused in chain[:-1]]
    if max(passed, default=0) < _SMALLEST_PASSED_BYTES or (counts := _row_counts(chain)) is None:
        return None
    row_bytes, rows = max(passed) // math.prod(counts), counts[-1]
    terms = sum(fused.formula.size * fused.formula.depth for fused in chain if _is_product(fused))
    wanted = min(_ENOUGH_TILES, terms // _TERMS_FOR_A_THREAD)
    tile = max(
        _FEWEST_ROWS,
        min(_MOST_ROWS, core.largest_chain_tile // row_bytes, math.prod(counts) // _ENOUGH_TILES),
    )
    evened = -(-rows // max(1, round(rows / tile)))
    grid = Grid(counts, min(rows, -(-evened // _BLOCK_ROWS) * _BLOCK_ROWS))
    is_shared_out = terms and grid.tiles >= max(2, wanted)
    return grid if is_shared_out and not _rereads_more_than_it_saves(chain, core) else None


def _rereads_more_than_it_saves(chain: Sequence[Fused], core: Core) -> bool:
    """Each tile reads all the weights. If the cache cannot hold them, they come from afar.

    Attention is chained in any case, since its scores grow with the square of its length.
    """
    if any(len(fused.formula.reductions) > 1 for fused in chain[1:-1]):
        return False
    products = [fused.formula for fused in chain if _is_product(fused)]
    weight_bytes = sum(x.depth * x.loops[-1].length * x.terms[0].dtype.itemsize for x in products)
    passed_bytes = max(fused.target.type.nbytes for fused in chain[:-1])
    return weight_bytes > core.cache_bytes and passed_bytes < _PASSED_FOR_A_WEIGHT * weight_bytes


def _is_product(fused: Fused) -> bool:
    return any(node.op in ("matmul", "conv") for node in fused.nodes)


def find_chains(items: Sequence[Item], results: Collection[Value], core: Core) -> list[list[Item]]:
    """In each, only the next kernel reads a kernel's result, and only row by row."""
    readers = Counter(value for item in items for value in set(item.reads))
    by_end: dict[Value, list[Item]] = {}
    for item in filter(_is_by_rows, items):
        (reader,) = item.kernels
        private = (x for x in reader.inputs if x in by_end and readers[x] == 1 and x not in results)
        linked = [x for x in private if _reads_own_row(reader, by_end[x][-1].kernels[0])]
        chain = by_end.pop(max(linked, key=lambda x: x.type.nbytes)) if linked else []
        chain.append(item)
        by_end[reader.target] = chain
    return [part for chain in by_end.values() for part in _worthwhile_parts(chain, core)]


def _worthwhile_parts(chain: list[Item], core: Core) -> list[list[Item]]:
    """A long chain is cut, since all its weights would pass through the cache for each tile."""
    parts: list[list[Item]] = [[]]
    for item in chain:
        products = sum(_is_product(earlier.kernels[0]) for earlier in parts[-1])
        if products == 2:
            parts.append([])
        parts[-1].append(item)
    return [part for part in parts if grid_for([item.kernels[0] for item in part], core)]


def with_grid_loops(fused: Fused, grid: Grid) -> Fused:
    """With a loop for each of the grid's axes, and then one along the row."""
    formula = fused.formula
    for place, length in enumerate(grid.lengths):
        if formula.loops[place].length != length:
            formula = formula.with_split_loop(formula.loops[place], length)
    return replace(fused, formula=formula)


def with_positions_listed(fused: Fused) -> list[Fused]:
    """A tile's kernel does not know which rows it has. So an `arange` over them is stored first."""
    kernels, terms, inputs = [], list(fused.formula.terms), list(fused.inputs)
    for number, term in enumerate(fused.formula.terms):
        if term.op == "position" and not term.detail.loops.isdisjoint(fused.formula.loops[:-1]):
            loop, node = Loop(0, term.detail.most + 1), fused.origins[number] or fused.nodes[0]
            counting = (Term("position", i64, (), Index.of(loop)),)
            listing = Formula((loop,), (), counting, 0, Access(0, Index.of(loop)))
            inputs.append(Value(TensorType(i64, (loop.length,))))
            kernels.append(Fused(listing, inputs[-1], (), (node,), (node,), Reason.POSITIONS))
            terms[number] = Term("load", i64, (), Access(len(inputs), term.detail))
    formula = replace(fused.formula, terms=tuple(terms))
    return [*kernels, replace(fused, formula=formula, inputs=tuple(inputs))]


class Tile(NamedTuple):
    """A kernel's formula for one tile. `strides` say how far each buffer moves along each axis."""

    fused: Fused
    strides: tuple[tuple[int, ...], ...]


def for_one_tile(fused: Fused, grid: Grid, scratch: dict[Value, Value]) -> Tile:
    """`scratch` has a tile-sized tensor to stand in for each that passes between the kernels."""
    formula, tensors = fused.formula, (fused.target, *fused.inputs)
    *batch, row = axes = formula.loops[: len(grid.lengths)]
    numbers: dict[tuple[int, tuple[int, ...]], int] = {}

    def renumbered(access: Access) -> Access:
        moves = tensors[access.buffer] not in scratch
        strides = tuple(access.position.step(axis) if moves else 0 for axis in axes)
        return access._replace(buffer=numbers.setdefault((access.buffer, strides), len(numbers)))

    renumbered(formula.store)
    formula = formula.with_accesses(renumbered)
    formula = formula.with_loops({**dict.fromkeys(batch), row: Loop(row.number, grid.rows)})
    target, *inputs = (scratch.get(tensors[buffer], tensors[buffer]) for buffer, _ in numbers)
    tile = replace(fused, formula=formula, target=target, inputs=tuple(inputs))
    return Tile(tile, tuple(strides for _, strides in numbers))


def scratch_for(fused: Fused, grid: Grid) -> Value:
    return Value(TensorType(fused.target.type.dtype, (grid.rows, fused.formula.loops[-1].length)))
