"""What a CPU's kernels add to `emit/terms.py`: loops that end early, and faster instructions."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

from iree.compiler.dialects import arith

from knok_lab.ir.types import boolean, f32, i32
from knok_lab.schedule.dots import DOTS
from knok_lab.schedule.formulas import Access, Term
from knok_lab.schedule.indices import Loop
from knok_lab.schedule.plan import Kernel
from knok_lab.schedule.tiles import Tiling
from knok_lab.worker.cpu.dots import add_dot
from knok_lab.worker.cpu.functions import cpu_rules, exp_of_nonpositive
from knok_lab.worker.emit.scalars import Scalar, literal, select
from knok_lab.worker.emit.terms import Emitter, Point, Position


class CpuEmitter(Emitter):
    def __init__(
        self,
        kernel: Kernel,
        buffers: Sequence[Any],
        locations: Sequence[Any],
        features: Collection[str],
    ) -> None:
        super().__init__(kernel.formula, buffers, locations, cpu_rules())
        assert isinstance(kernel.tiling, Tiling)
        self.tiling, self._features = kernel.tiling, features
        self.lane, self.lanes = self.tiling.lane, self.tiling.lanes
        self._has_fma = "fma" in features or "sse2" not in features
        self._stop = self._needed_steps()

    def _needed_steps(self) -> Any:
        """Of a loop that may end early: the most that any of the kernel's rows needs."""
        if (stop := self.formula.stop) is None:
            return None
        rows = self.formula.loops[0]

        def step(position: Position, most: list[Scalar]) -> list[Scalar]:
            return [most[0].maximum(self.value(stop.term, Point({rows: position})))]

        return self.repeat(range(rows.length), [literal(1, i32)], step)[0].index

    def stop_of(self, loop: Loop | None, end: Any, tile: int = 1) -> Any:
        if loop is None or loop != self.formula.stopped_loop:
            return end
        tiles = arith.divui(arith.addi(self._stop, self.number(tile - 1)), self.number(tile))
        return arith.minui(end, tiles)

    def address(self, access: Access, point: Point, lane: int = 0, *more: tuple[Any, int]) -> Any:
        if access.panels and self.lane:
            (width, distance), tile = access.panels, self.tiling.tile(self.lane)
            panel, column = divmod(point.positions[self.lane][1], width)
            access = access._replace(position=access.position.shifted(panel * distance))
            point = point.at(self.lane, (None, column))
            more += () if point.tile is None else ((point.tile, tile // width * distance),)
        return super().address(access, point, lane, *more)

    def in_row(self, corner: Point, row: Position) -> Point:
        """The point some rows into a tile. `row` counts from the tile's first."""
        if (loop := self.tiling.row) is None:
            return corner
        moving = tuple(
            (value, 1) for value, _ in (corner.positions[loop], row) if value is not None
        )
        if not self.tiling.row_parts:
            return corner.at(loop, (self.weighted_sum(moving) if moving else None, row[1]))
        return self.at_step(corner, self.tiling.row_parts, self.weighted_sum(moving, row[1]))

    def _make(self, term: Term, operands: list[Scalar], point: Point) -> Scalar:
        is_exp = term.op == "exp" and term.dtype is f32
        if is_exp and self.formula.is_below_maximum(term.operands[0]):
            return exp_of_nonpositive(*operands)
        return super()._make(term, operands, point)

    def accumulate(self, reduction: int, total: Scalar, point: Point) -> Scalar:
        term = self.formula.terms[self.formula.terms[reduction].operands[0]]
        if term.op not in DOTS:
            return super().accumulate(reduction, total, point)
        words = [self.value(word, point) for word in term.operands]
        with self.locations[reduction]:
            return add_dot(DOTS[term.op], self._features, total, *map(self._spread, words))

    def combine(self, reduction: int, total: Scalar, new: Scalar) -> Scalar:
        op, dtype = self.formula.terms[reduction][:2]
        if op not in ("max", "min") or dtype.kind != "float":
            return super().combine(reduction, total, new)
        # Half the instructions of `maximum`, which also tells the two zeros apart.
        with self.locations[reduction]:
            keeps = (operator.gt if op == "max" else operator.lt)(total, new)
            is_nan = arith.cmpf(arith.CmpFPredicate.UNO, total.value, total.value)
            return select(Scalar(is_nan, boolean), total, select(keeps, total, new))
