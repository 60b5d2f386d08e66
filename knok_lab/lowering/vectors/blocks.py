"""Products, convolutions, pools and column sums: a block of the output stays in registers."""

import math
from typing import Any

from iree.compiler.dialects import arith, vector

from knok_lab.lowering.vectors.emitter import Emitter, Point, Position, number
from knok_lab.lowering.vectors.grid import Axis, divided, each_tile
from knok_lab.lowering.vectors.plans import Plan, Registers, scratch, steps
from knok_lab.lowering.vectors.terms import Formulas, Loop, Unfit, parts

_MOST_ROWS = 12
_MOST_UNROLLED_STEPS = 3
_LONGEST_UNROLLED_EPILOGUE = 8  # operations
_LONGEST_TERM = 12
_NEAREST_CACHE_BYTES = 24_576
_NEAR_LOAD, _FAR_LOAD = 2, 4.5  # turns for a vector, which may cross a cache line
_BUSY_ACCUMULATORS = 8  # two FMA units, each four cycles deep


class Blocks(Plan):
    title = "knok-lab's register blocks"

    def __init__(self, formulas: Formulas, shape: list[int], registers: Registers) -> None:
        loops = [Loop(False, place, length) for place, length in enumerate(shape)]
        if not loops:
            raise Unfit
        super().__init__(formulas, loops, loops[-1], registers)
        self.root, *others = self.reductions
        is_whole = all(len(store.indices) == len(loops) for store in self.stores)
        varying = {loop for loop in loops if loop.length > 1}
        if others or not is_whole or self.root.loops != varying:
            raise Unfit
        term = self.root.operands[1]
        if steps([term]) > _LONGEST_TERM:
            raise Unfit
        # Rows are worth taking together where they all read the same vectors.
        vectors = [x for x in parts([term]) if x.kind == "load" and self.lane in x.loops]
        sharing = [loop for loop in loops[:-1] if not any(loop in x.loops for x in vectors)]
        self.row, self.rows, self.width = min(
            self._blocks(sharing, registers), key=lambda block: self._cycles(*block)
        )
        # A loop that changes the vectors goes outermost, so that they stay in the cache.
        outer = [Axis(x, 1, is_slow=x not in sharing) for x in loops[:-1] if x != self.row]
        outer.sort(key=lambda axis: not axis.is_slow)
        inner = [Axis(self.lane, self.width * self.lanes)]
        inner += [Axis(self.row, self.rows)] if self.row else []
        depth = math.prod(loop.length for loop in self.root.bound)
        work = math.prod(shape) / self.lanes * (depth + steps([s.term for s in self.stores]))
        self.axes = divided(outer + inner, work)
        self.vector_tile = {axis.loop: min(axis.tile, axis.loop.length) for axis in self.axes}

    def _blocks(self, sharing: list[Loop], registers: Registers) -> Any:
        """Each choice of a loop for rows, a number of rows, and a number of vectors in a row."""
        for width in range(1, min(_BUSY_ACCUMULATORS, -(-self.lane.length // self.lanes)) + 1):
            yield None, 1, width
            most = min(_MOST_ROWS, (registers.count - width - 2) // width)
            for loop in reversed(sharing):
                yield from ((loop, n, width) for n in range(2, min(most, loop.length) + 1))

    def _cycles(self, row: Loop | None, rows: int, width: int) -> float:
        """For one step of the reduction over the whole output, in turns of an FMA unit."""
        tiles = -(-self.lane.length // (width * self.lanes))
        tiles_in_a_row = -(-row.length // rows) / row.length if row else 1
        depth = math.prod(loop.length for loop in self.root.bound)
        fits = depth * width * self.lanes * self.root.type.width <= 8 * _NEAREST_CACHE_BYTES
        loads = rows + width * (_NEAR_LOAD if fits else _FAR_LOAD)
        step = max(rows * width, _BUSY_ACCUMULATORS, loads) + 0.3 * (rows + width) + 1
        is_scattered = row is not None and any(x.length > 1 for x in self.loops[row.place + 1 : -1])
        return float(tiles * tiles_in_a_row * step * (1.15 if is_scattered else 1))

    def _across(self, corner: Point, row: Position | None) -> list[Point]:
        """The points of one row's vectors. The last moves back to end with the loop."""
        base, last = corner[self.lane][0], max(0, self.lane.length - self.lanes)
        own = {self.row: row} if self.row and row else {}
        offsets = (min(last, k * self.lanes) for k in range(self.width))
        return [{**corner, **own, self.lane: (base, offset)} for offset in offsets]

    def _reduce(self, emitter: Emitter, points: list[Point]) -> list[Any]:
        def nest(loops: tuple[Loop, ...], at: dict[Loop, Position], totals: list[Any]) -> list[Any]:
            if not loops:
                pairs = zip(totals, points, strict=True)
                return [emitter.accumulate(self.root, total, {**p, **at}) for total, p in pairs]
            return emitter.repeat(
                range(loops[0].length),
                totals,
                lambda place, carried: nest(loops[1:], at | {loops[0]: place}, carried),
                _MOST_UNROLLED_STEPS if len(loops) == 1 else 1,
            )

        start = emitter.spread(emitter.value(self.root.operands[0], {}))
        return nest(self.root.bound, {}, [start] * len(points))

    def _finish(self, emitter: Emitter, points: list[Point], totals: list[Any]) -> None:
        for point, total in zip(points, totals, strict=True):
            emitter.bind(self.root, point, total)
            for store in self.stores:
                emitter.store(emitter.value(store.term, point), store.buffer, store.indices, point)

    def emit(self) -> None:
        emitter = Emitter(self.lane, self.lanes)
        is_long = steps([store.term for store in self.stores]) > _LONGEST_UNROLLED_EPILOGUE
        shape = self.rows, self.width * self.lanes
        held = scratch(self.root.type, *shape) if is_long and self.row else None
        with each_tile(emitter, self.axes) as corner:
            base = corner[self.row][0] if self.row else None
            points = [p for row in range(self.rows) for p in self._across(corner, (base, row))]
            totals = self._reduce(emitter, points)
            if held is None:
                self._finish(emitter, points, totals)
                return
            # Unrolled over the whole block, a long epilogue would take seconds to compile.
            for place, total in enumerate(totals):
                row, column = divmod(place, self.width)
                vector.store(total, held, [number(row), number(column * self.lanes)])

            def finish_row(row: Position, _: list[Any]) -> list[Any]:
                type, columns = totals[0].type, range(0, self.width * self.lanes, self.lanes)
                own = [vector.load(type, held, [row[0], number(column)]) for column in columns]
                place = row[0] if base is None else arith.addi(base, row[0])
                self._finish(emitter, self._across(corner, (place, 0)), own)
                return []

            emitter.repeat(range(self.rows), [], finish_row)
