"""Each result gets a thread, or a team of threads that share its reductions."""

import math
from collections.abc import Callable, Sequence

from iree.compiler.dialects import arith, gpu

from knok_lab.ir.types import boolean
from knok_lab.schedule.indices import Loop
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.scalars import Scalar, select
from knok_lab.worker.emit.terms import Point, Position
from knok_lab.worker.gpu.emitter import GpuEmitter

_MOST_COMBINED = 8  # totals in one round

Visit = Callable[[Point, list[Scalar]], list[Scalar]]


class _Teams:
    def __init__(self, emitter: GpuEmitter) -> None:
        self.emitter, self.formula, self.team = emitter, emitter.formula, emitter.tiling.team
        self.is_running = any(term.op == "cumsum" for term in self.formula.terms)

    def write(self) -> None:
        emitter, formula = self.emitter, self.formula
        row, tests = emitter.own_point([x for x in emitter.tiling.shares if not x.is_team])
        for reduction in formula.reductions:
            total, before = self._across_team(reduction, self._own_total(reduction, row))
            if not self.is_running:
                emitter.bind(reduction, row, total)
        is_for_each_step = self.is_running or not set(formula.loops).isdisjoint(formula.reduced)
        if self.team and not is_for_each_step:
            tests += emitter.is_below(emitter.members[self.team], 1, self.team.threads)
        with emitter.only_if(tests):
            if self.is_running:
                self._sweep(formula.reduced, row, [before], self._store_running_total)
            elif is_for_each_step:
                self._sweep(formula.reduced, row, [], self._store)
            else:
                emitter.store(row)

    def _own_total(self, reduction: int, row: Point) -> Scalar:
        def take_in(point: Point, totals: list[Scalar]) -> list[Scalar]:
            return [self.emitter.accumulate(reduction, totals[0], point)]

        return self._sweep(self.formula.reduced, row, [self.emitter.neutral(reduction)], take_in)[0]

    def _store(self, point: Point, _: list[Scalar]) -> list[Scalar]:
        self.emitter.store(point)
        return []

    def _store_running_total(self, point: Point, totals: list[Scalar]) -> list[Scalar]:
        (reduction,) = self.formula.reductions
        total = self.emitter.accumulate(reduction, totals[0], point)
        self.emitter.bind(reduction, point, total)
        self.emitter.store(point)
        return [total]

    def _sweep(
        self, loops: Sequence[Loop], point: Point, totals: list[Scalar], visit: Visit
    ) -> list[Scalar]:
        """Visit this thread's steps: every nth, or for running totals a stretch of its own."""
        if not loops:
            return visit(point, totals)
        emitter, number, loop = self.emitter, self.emitter.number, loops[0]

        def step(position: Position, totals: list[Scalar]) -> list[Scalar]:
            return self._sweep(loops[1:], point.at(loop, position), totals, visit)

        if self.team is None or self.team.threads == 1 or loop not in self.team.loops:
            return emitter.repeat(range(loop.length), totals, step)
        member = emitter.members[self.team]
        if not self.is_running:
            return emitter.loop(
                member, number(loop.length), number(self.team.threads), totals, step
            )
        stretch = -(-loop.length // self.team.threads)
        start = emitter.weighted_sum(((member, stretch),))
        stop = arith.minui(arith.addi(start, number(stretch)), number(loop.length))
        return emitter.loop(start, stop, number(1), totals, step)

    def _across_team(self, reduction: int, total: Scalar) -> tuple[Scalar, Scalar]:
        """The whole team's total, and that of the members before this one.

        In each round a few threads read each other's totals, so all end up with the same number.
        """
        emitter, shares = self.emitter, self.emitter.tiling.shares
        before = emitter.neutral(reduction)
        if self.team is None or self.team.threads == 1:
            return total, before
        board = emitter.shared_memory(total.dtype, emitter.tiling.threads)
        distance = math.prod(x.threads for x in shares[shares.index(self.team) + 1 :])
        remaining = self.team.threads
        while remaining > 1:
            count = min(remaining, _MOST_COMBINED)
            memory.store_run(total, board, emitter.thread, 1)
            gpu.barrier()
            place, _ = emitter.digits(emitter.thread, [count, distance])
            first = arith.subi(emitter.thread, arith.muli(place, emitter.number(distance)))
            starts = (emitter.weighted_sum(((first, 1),), k * distance) for k in range(count))
            total, *others = (memory.load_one(board, total.dtype, start) for start in starts)
            earlier = before
            for other_place, other in enumerate(others, 1):
                is_own = arith.cmpi(arith.CmpIPredicate.eq, place, emitter.number(other_place))
                with_earlier = emitter.combine(reduction, total, earlier)
                before = select(Scalar(is_own, boolean), with_earlier, before)
                total = emitter.combine(reduction, total, other)
            gpu.barrier()
            distance, remaining = distance * count, remaining // count
        return total, before


def write_threads(emitter: GpuEmitter) -> None:
    _Teams(emitter).write()
