"""Products, convolutions, pools and column sums: a block of the output stays in registers."""

from typing import Any

from iree.compiler.dialects import arith, scf

from knok_lab.schedule.indices import Loop
from knok_lab.schedule.memory import CACHE_LINE
from knok_lab.worker.cpu.emitter import CpuEmitter
from knok_lab.worker.cpu.grid import each_tile
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.terms import Point, Position

_MOST_UNROLLED_STEPS = 3
_LONGEST_UNROLLED_EPILOGUE = 8  # instructions


def _across(emitter: CpuEmitter, first: Point, vectors: int) -> list[Point]:
    """The last few vectors of one row of a block. The very last moves back to end with the row."""
    width, lanes = emitter.tiling.tile(emitter.lane), emitter.lanes
    last = max(0, width - lanes)
    columns = range(0, width, lanes)[-vectors:]
    return [first.moved(emitter.lane, min(column, last)) for column in columns]


def _fetch_ahead(emitter: CpuEmitter, points: list[Point]) -> None:
    """Ask once for each cache line that these points will read some steps from now."""
    formula = emitter.formula
    for number, steps in emitter.tiling.fetched_ahead:
        access, itemsize = formula.loads[number], formula.terms[number].dtype.itemsize
        distance = steps * access.position.step(formula.reduced[-1])
        ahead = access._replace(position=access.position.shifted(distance))
        by_line: dict[int, Point] = {}
        for point in points:
            offset = sum(point.positions[loop][1] * step for loop, step in access.position.steps)
            by_line.setdefault(offset * itemsize // CACHE_LINE, point)
        for point in by_line.values():
            memory.prefetch(emitter.buffers[access.buffer], emitter.address(ahead, point))


def _reduce(emitter: CpuEmitter, points: list[Point]) -> list[Scalar]:
    (reduction,) = emitter.formula.reductions
    is_running = emitter.formula.terms[reduction].op == "cumsum"

    def nest(loops: tuple[Loop, ...], points: list[Point], totals: list[Scalar]) -> list[Scalar]:
        if not loops:
            _fetch_ahead(emitter, points)
            pairs = zip(totals, points, strict=True)
            totals = [emitter.accumulate(reduction, total, point) for total, point in pairs]
            if is_running:
                _finish(emitter, points, totals)
            return totals

        def step(position: Position, totals: list[Scalar]) -> list[Scalar]:
            return nest(loops[1:], [point.at(loops[0], position) for point in points], totals)

        unrolled = _MOST_UNROLLED_STEPS if len(loops) == 1 else 1
        return emitter.repeat(range(loops[0].length), totals, step, unrolled, loops[0])

    return nest(emitter.formula.reduced, points, [emitter.neutral(reduction)] * len(points))


def _finish(emitter: CpuEmitter, points: list[Point], totals: list[Scalar]) -> None:
    for point, total in zip(points, totals, strict=True):
        emitter.bind(emitter.formula.reductions[0], point, total)
        emitter.store(point)


def _finish_in_a_loop(emitter: CpuEmitter, corner: Point, totals: list[Scalar], held: Any) -> None:
    """Row by row, since a long epilogue would be slow to compile for the whole block."""
    row, lanes, dtype = emitter.tiling.row, emitter.lanes, totals[0].dtype
    assert row is not None
    for place, total in enumerate(totals):
        memory.store_run(total, held, emitter.number(place * lanes), lanes)
    rows = emitter.tiling.tile(row)
    width = len(totals) // rows * lanes

    def finish_row(position: Position, _: list[Scalar]) -> list[Scalar]:
        start = arith.muli(position[0], emitter.number(width))
        starts = (arith.addi(start, emitter.number(column)) for column in range(0, width, lanes))
        vectors = [memory.load_spaced(held, dtype, start, 1, lanes, lanes) for start in starts]
        _finish(emitter, _across(emitter, emitter.in_row(corner, position), len(vectors)), vectors)
        return []

    emitter.repeat(range(rows), [], finish_row)


def write_blocks(emitter: CpuEmitter) -> None:
    formula, tiling = emitter.formula, emitter.tiling
    reduction, rows = formula.terms[formula.reductions[0]], tiling.tile(tiling.row)
    all_vectors, held = -(-tiling.tile(tiling.lane) // tiling.lanes), None
    if rows > 1 and formula.cost(formula.results) > _LONGEST_UNROLLED_EPILOGUE:
        held = memory.scratch(reduction.dtype, rows * (tiling.tile(tiling.lane) + tiling.lanes))

    def write_block(corner: Point, vectors: int = all_vectors) -> None:
        firsts = (emitter.in_row(corner, (None, row)) for row in range(rows))
        points = [point for first in firsts for point in _across(emitter, first, vectors)]
        totals = _reduce(emitter, points)
        if held is not None:
            _finish_in_a_loop(emitter, corner, totals, held)
        elif reduction.op != "cumsum":
            _finish(emitter, points, totals)

    def write_either(corner: Point) -> None:
        last_tile = emitter.number(tiling.axes[-1].tiles - 1)
        is_last = arith.cmpi(arith.CmpIPredicate.eq, corner.tile, last_tile)
        branch = scf.IfOp(is_last, has_else=True)
        sides = (branch.then_block, tiling.last_vectors), (branch.else_block, all_vectors)
        for side, vectors in sides:
            with emitter.inside(side):
                write_block(corner, vectors)
                scf.yield_([])

    # The rows go innermost, so that one strip of the right operand serves them all.
    axes = sorted(tiling.axes, key=lambda axis: axis.loop == tiling.row)
    each_tile(emitter, axes, write_either if tiling.last_vectors else write_block)
