"""Softmax, norms and sums along rows: a few passes over one row while it is in the cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, vector

from knok_lab.lowering.vectors.emitter import Emitter, Point, Position
from knok_lab.lowering.vectors.grid import Axis, divided, each_tile
from knok_lab.lowering.vectors.plans import Plan, Registers, is_costly, scratch, steps
from knok_lab.lowering.vectors.terms import Formulas, Index, Loop, Term, Unfit, parts

_ACCUMULATORS = 4
_LONGEST_UNROLLED = 40  # operations; past this, two vectors at a time keep the CPU busy
_SCRATCH_BYTES = 24_576  # IREE allows a kernel 32 KiB of stack


class Rows(Plan):
    title = "knok-lab's row passes"

    def __init__(self, formulas: Formulas, shape: list[int], length: int, registers: Registers):
        """`shape` is that of the rows' own results, and `length` that of a row."""
        rows = [Loop(False, place, size) for place, size in enumerate(shape)]
        lane = Loop(True, 0, length)
        super().__init__(formulas, [*rows, lane], lane, registers)
        varying = {loop for loop in rows if loop.length > 1}
        if any(x.bound != (lane,) or x.loops != varying for x in self.reductions):
            raise Unfit
        if any(len(store.indices) < len(rows) for store in self.stores):
            raise Unfit
        self.whole = [store for store in self.stores if len(store.indices) > len(rows)]
        self.passes = [[x.operands[1]] for x in self.reductions] + [[s.term for s in self.whole]]
        work = (
            math.prod(shape) * (length / self.lanes + _ACCUMULATORS) * sum(map(steps, self.passes))
        )
        self.axes = divided([Axis(loop, 1) for loop in rows], work)
        self.vector_tile = {lane: min(length, _ACCUMULATORS * self.lanes)}

    def _shared(self) -> dict[Term, int]:
        """The costly terms that several passes need, each with the first of those passes."""
        first: dict[Term, int] = {}
        shared: dict[Term, int] = {}
        for number, terms in enumerate(self.passes):
            pending, seen = list(terms), set()
            while pending:
                term = pending.pop()
                if term in seen or self.lane not in term.loops:
                    continue
                seen.add(term)
                is_dear = first.setdefault(term, number) < number and self._is_dear(term)
                if (
                    is_dear
                    and (len(shared) + 1) * self.lane.length * term.type.width <= 8 * _SCRATCH_BYTES
                ):
                    shared[term] = first[term]
                if term not in shared:
                    pending += term.operands
        return shared

    def _is_dear(self, term: Term) -> bool:
        own = [x for x in parts([term], into_reductions=False) if self.lane in x.loops]
        is_float = isinstance(term.type, ir.F32Type | ir.F64Type)
        return is_float and (any(map(is_costly, own)) or len(own) > _LONGEST_UNROLLED // 4)

    def _sweep(
        self, emitter: Emitter, row: Point, count: int, totals: list[Any], visit: Callable[..., Any]
    ) -> list[Any]:
        """Gives `visit` each vector's point and a total, `count` vectors at a time."""

        def group(at: Position, carried: list[Any], vectors: int = count) -> list[Any]:
            carried = list(carried)
            for k in range(vectors):
                point = {**row, self.lane: (at[0], at[1] + k * self.lanes)}
                carried[k : k + 1] = visit(point, *carried[k : k + 1])
            return carried

        stride, length = count * self.lanes, self.lane.length
        totals = emitter.repeat(range(0, length - length % stride, stride), totals, group)
        return group((None, length - length % stride), totals, -(-(length % stride) // self.lanes))

    def emit(self) -> None:
        emitter, along = Emitter(self.lane, self.lanes), [Index.of(self.lane)]
        shared = self._shared()
        held = {term: scratch(term.type, self.lane.length) for term in shared}

        def share(number: int, point: Point) -> None:
            for term, first in sorted(shared.items(), key=lambda pair: pair[0].depth):
                if first == number:
                    emitter.store(emitter.value(term, point), held[term], along, point)
                elif first < number:
                    emitter.bind(term, point, emitter.load(held[term], along, point))

        def take_in(number: int, point: Point, total: Any) -> list[Any]:
            share(number, point)
            new, mask = (
                emitter.accumulate(self.reductions[number], total, point),
                emitter.mask(point),
            )
            return [new if mask is None else arith.select(mask, new, total)]

        def write(point: Point) -> list[Any]:
            share(len(self.reductions), point)
            for store in self.whole:
                emitter.store(emitter.value(store.term, point), store.buffer, store.indices, point)
            return []

        with each_tile(emitter, self.axes) as row:
            for number, reduction in enumerate(self.reductions):
                count = self._count(self.passes[number])
                starts = [emitter.spread(emitter.value(reduction.operands[0], {}))] * count
                totals = self._sweep(
                    emitter, row, count, starts, functools.partial(take_in, number)
                )
                emitter.bind(reduction, row, _across_lanes(emitter, reduction, totals))
            if self.whole:
                self._sweep(emitter, row, self._count(self.passes[-1]), [], write)
            for store in self.stores:
                if store not in self.whole:
                    emitter.store(emitter.value(store.term, row), store.buffer, store.indices, row)

    def _count(self, terms: list[Term]) -> int:
        wanted = _ACCUMULATORS if steps(terms) <= _LONGEST_UNROLLED else 2
        return min(wanted, -(-self.lane.length // self.lanes))


def _across_lanes(emitter: Emitter, reduction: Term, totals: list[Any]) -> Any:
    """In halves, since LLVM would add a vector's lanes one after another."""
    with reduction.source.location:
        while len(totals) > 1:
            totals = [*totals[2:], emitter.combine(reduction.source, *totals[:2])]
        total, lanes = totals[0], emitter.lanes
        while lanes := lanes // 2:
            order = [lane ^ lanes for lane in range(emitter.lanes)]
            total = emitter.combine(reduction.source, total, vector.shuffle(total, total, order))
        return vector.extract(total, [], [0])
